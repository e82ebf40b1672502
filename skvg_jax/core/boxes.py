"""Box geometry on NumPy or JAX arrays. Boxes are [... 4], and leading axes broadcast."""

from typing import Any

_EPSILON = 1e-7


def cxcywh_to_xyxy[Boxes: Any](boxes: Boxes) -> Boxes:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return boxes.__array_namespace__().concat([centre - half, centre + half], axis=-1)


def xyxy_to_cxcywh[Boxes: Any](boxes: Boxes) -> Boxes:
    low, high = boxes[..., :2], boxes[..., 2:]
    return boxes.__array_namespace__().concat([(low + high) / 2, high - low], axis=-1)


def inclusive_to_xyxy[Boxes: Any](boxes: Boxes) -> Boxes:
    """From GLIP's convention, in which x2 and y2 are the last pixels inside the box."""
    return boxes.__array_namespace__().concat([boxes[..., :2], boxes[..., 2:] + 1], axis=-1)


def xyxy_to_inclusive[Boxes: Any](boxes: Boxes) -> Boxes:
    return boxes.__array_namespace__().concat([boxes[..., :2], boxes[..., 2:] - 1], axis=-1)


def area_xyxy[Boxes: Any](boxes: Boxes) -> Boxes:
    return _area(boxes[..., :2], boxes[..., 2:])


def intersection_xyxy[Boxes: Any](a: Boxes, b: Boxes) -> Boxes:
    xp = a.__array_namespace__()
    return _area(xp.maximum(a[..., :2], b[..., :2]), xp.minimum(a[..., 2:], b[..., 2:]))


def iou_xyxy[Boxes: Any](a: Boxes, b: Boxes) -> Boxes:
    intersection = intersection_xyxy(a, b)
    return intersection / (area_xyxy(a) + area_xyxy(b) - intersection).clip(min=_EPSILON)


def giou_xyxy[Boxes: Any](a: Boxes, b: Boxes) -> Boxes:
    xp = a.__array_namespace__()
    union = area_xyxy(a) + area_xyxy(b) - intersection_xyxy(a, b)
    hull = _area(xp.minimum(a[..., :2], b[..., :2]), xp.maximum(a[..., 2:], b[..., 2:]))
    return iou_xyxy(a, b) - (hull - union) / hull.clip(min=_EPSILON)


def _area[Boxes: Any](low: Boxes, high: Boxes) -> Boxes:
    sides = (high - low).clip(min=0)
    return sides[..., 0] * sides[..., 1]
