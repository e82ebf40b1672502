"""Features of where boxes are: alone, and in pairs. Each has a weight in `priors.py`."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from skvg_jax.core.boxes import area_xyxy, intersection_xyxy, iou_xyxy
from skvg_jax.models.cast.looks import Features
from skvg_jax.models.cast.view import Boxes, Candidates, PerBox

Pairs = Float[np.ndarray, "boxes others"]

# Each direction's axis, and its sign along it.
_DIRECTIONS = {
    "left": ("x", -1), "right": ("x", 1), "top": ("y", -1), "bottom": ("y", 1),
    "back": ("depth", -1), "front": ("depth", 1), "shorter": ("height", -1),
    "taller": ("height", 1), "smaller": ("size", -1), "larger": ("size", 1),
}  # fmt: skip
_TOWARDS = {
    "leftof": "left", "rightof": "right", "above": "top", "below": "bottom",
    "behind": "back", "before": "front", "leftmost": "left", "rightmost": "right",
}  # fmt: skip


def axes(boxes: Boxes) -> dict[str, PerBox]:
    """In units of a difference that one would notice."""
    x1, y1, x2, y2 = boxes.T
    size = np.log(area_xyxy(boxes)) / 2
    return {
        "x": (x1 + x2) / 0.05,
        "y": (y1 + y2) / 0.08,
        "depth": (size + 3 * y2) / 0.25,  # what is nearer is larger, and stands lower
        "height": (np.log(y2 - y1) - 4 * y1) / 0.15,
        "size": size / 0.15,
    }


def place(kind: str, candidates: Candidates) -> Features:
    """Of a label with no anchor. "Behind", without one, is "at the back"."""
    boxes, direction = candidates.boxes, _TOWARDS.get(kind, kind).rstrip("2345")
    x = (boxes[:, 0] + boxes[:, 2]) / 2
    if kind == "centre":
        balance = _rank(candidates, "left") - _rank(candidates, "right")
        features = {
            "position/centre": -4 * np.abs(x - 0.5),
            "position/balance": -np.minimum(np.abs(balance), 3) / 2,
        }
    elif kind == "edge":
        features = {"position/edge": np.exp(-30 * np.minimum(boxes[:, 0], 1 - boxes[:, 2]))}
    elif kind[-1].isdigit():
        miss = np.abs(_rank(candidates, direction) - (int(kind[-1]) - 1))
        return {"position/ordinal": candidates.centred(-2 * np.minimum(miss, 1.5))}
    elif direction in _DIRECTIONS:
        axis, sign = _DIRECTIONS[direction]
        along, rank = sign * axes(boxes)[axis], _rank(candidates, direction)
        name = "extreme" if kind.endswith("most") else "side" if axis == "x" else axis
        features = {
            f"position/{name}": np.tanh(candidates.centred(along) / 8) * 2,
            f"position/{name} first": np.exp(-rank) * 2,
        }
        if axis == "x":
            features["position/half"] = np.tanh(sign * (x - 0.5) / 0.12)
    else:
        return {}
    return {name: candidates.centred(values) for name, values in features.items()}


def has_direction(kind: str) -> bool:
    return _TOWARDS.get(kind, kind) in _DIRECTIONS


def beyond(kind: str, boxes: Boxes, others: Boxes) -> Pairs:
    """From -1 to 1: whether each box is further than each other in the label's direction."""
    axis, sign = _DIRECTIONS[_TOWARDS.get(kind, kind)]
    return np.tanh(sign * (axes(boxes)[axis][:, None] - axes(others)[axis]))


def relation(kind: str, boxes: Boxes, anchors: Boxes, aspect: float) -> Features:
    close, level = closeness(boxes, anchors, aspect), levelness(boxes, anchors)
    inside = _inside(boxes, anchors)
    ahead = beyond(kind, boxes, anchors) if has_direction(kind) else np.zeros_like(close)
    match kind:
        case "leftof" | "rightof":
            return {"relation/side": ahead, "relation/close": close, "relation/level": level}
        case "ownleft" | "ownright":  # whoever faces us has their left on our right
            side = beyond("right" if kind == "ownleft" else "left", boxes, anchors)
            return {"relation/own side": side, "relation/close": close, "relation/level": level}
        case "near" | "between":
            return {"relation/near": close, "relation/level": level}
        case "far":
            return {"relation/near": -close}
        case "behind" | "before":
            return {"relation/depth": ahead, "relation/close behind": close}
        case "above" | "below":
            return {"relation/height": ahead, "relation/close": close}
        case "facing":
            return {"relation/facing": level, "relation/across": -close}
        case "on" | "under":
            over = beyond("top" if kind == "on" else "bottom", boxes, anchors)
            touch = np.maximum(inside, _inside(anchors, boxes).T) ** 0.5 * 2 - 1
            return {"relation/on": touch, "relation/over": over, "relation/near": close}
        case "besides":
            return {"joint/distinct": -overlap(boxes, anchors).round()}
        case "held":
            return {"owner/close": close, "owner/touching": inside**0.5 * 2 - 1}
    return {"relation/comparison": ahead}


def in_order(kind: str, boxes: Boxes, later: Boxes) -> Pairs:
    sign = 1 if kind == "order" else -1
    return np.tanh(sign * (axes(later)["x"] - axes(boxes)["x"][:, None]))


def levelness(boxes: Boxes, others: Boxes) -> Pairs:
    """High for two that are as far from the camera."""
    return 0.5 - np.tanh(np.abs(axes(boxes)["depth"][:, None] - axes(others)["depth"]) / 4)


def between(boxes: Boxes, first: Boxes, second: Boxes) -> Float[np.ndarray, "boxes first second"]:
    x, a, b = (axes(group)["x"] for group in (boxes, first, second))
    return np.tanh(x[:, None, None] - a[:, None]) * np.tanh(b - x[:, None, None])


def closeness(boxes: Boxes, others: Boxes, aspect: float) -> Pairs:
    """From 1 to -1, falling with the distance between centres in units of the boxes' size."""
    a, b = boxes[:, None] * [aspect, 1, aspect, 1], others * [aspect, 1, aspect, 1]
    offset = a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]
    reach = a[..., 2:] - a[..., :2] + b[..., 2:] - b[..., :2]
    reach = np.sqrt(reach * reach.mean(-1, keepdims=True))
    return 1 - 2 * np.tanh(np.linalg.norm(offset / reach, axis=-1) / 1.5)


def overlap(boxes: Boxes, others: Boxes) -> Pairs:
    """1 for the same box, and high for two that are likely to be of the same person."""
    nested = np.maximum(_inside(boxes, others), _inside(others, boxes).T)
    return nested**2 * np.sqrt(iou_xyxy(boxes[:, None], others))


def _inside(boxes: Boxes, others: Boxes) -> Pairs:
    return intersection_xyxy(boxes[:, None], others) / area_xyxy(boxes)[:, None]


def _rank(candidates: Candidates, direction: str) -> PerBox:
    """How many others that count are further that way."""
    axis, sign = _DIRECTIONS[direction]
    along = sign * axes(candidates.boxes)[axis]
    further = expit(4 * (along - along[:, None])) * (1 - overlap(*[candidates.boxes] * 2))
    return further @ candidates.probability
