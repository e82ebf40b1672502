"""The conventions in which four numbers stand for a box, and what tells them apart."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

Boxes = Float[np.ndarray, "boxes 4"]
Sizes = Float[np.ndarray, "boxes 2"]  # the width and height of each box's image

_ORDERS = ("xyxy", "xywh", "cxcywh", "yxyx")
_WHOLES = {"": None, "_fraction": 1, "_percent": 100, "_1000": 1000}


class BoxFormat(NamedTuple):
    order: str
    whole: int | None  # what stands for the image's width or height; None for pixels

    def corners(self, numbers: Boxes, sizes: Sizes | None = None) -> Boxes:
        """In pixels or, without `sizes`, in the format's own unit."""
        first, second = numbers[:, :2], numbers[:, 2:]
        if self.order == "xywh":
            numbers = np.hstack([first, first + second])
        elif self.order == "cxcywh":
            numbers = np.hstack([first - second / 2, first + second / 2])
        elif self.order == "yxyx":
            numbers = numbers[:, [1, 0, 3, 2]]
        return (
            numbers * np.tile(sizes, 2) / self.whole
            if self.whole and sizes is not None
            else numbers
        )

    def fits(self, numbers: Boxes, sizes: Sizes, share: float = 0.8) -> Bool[np.ndarray, " boxes"]:
        """Whether that much of each box is inside its image, which may be of infinite size."""
        extent = sizes if self.whole is None else np.full_like(sizes, self.whole)
        return share_inside(self.corners(numbers), extent) >= share

    def crowds(self, numbers: Boxes, sizes: Sizes) -> float:
        """The chance that boxes in pixels would all keep within this format's range."""
        if not self.whole or (self.corners(numbers) > 1.05 * self.whole).mean() > 0.01:
            return 1.0
        _, distinct = np.unique(numbers, axis=0, return_index=True)
        known = sizes[distinct][np.isfinite(sizes[distinct])]
        return float(np.minimum(self.whole / known, 1).prod())


PREDICTION_FORMATS = {
    order + unit: BoxFormat(order, whole)
    for (unit, whole), order in itertools.product(_WHOLES.items(), _ORDERS)
}
# An annotation's numbers are named x, y, width and height, so these say what x and y are.
ANNOTATION_FORMATS = {
    name + unit: BoxFormat(order, whole)
    for unit, whole in _WHOLES.items()
    for name, order in (("centre", "cxcywh"), ("corner", "xywh"), ("xyxy", "xyxy"))
}


def share_inside(boxes: Boxes, sizes: Sizes) -> Float[np.ndarray, " boxes"]:
    """Zero for a box with no area."""
    low, high = boxes[:, :2], boxes[:, 2:]
    with np.errstate(all="ignore"):
        shares = (np.minimum(high, sizes) - low.clip(0)).clip(0) / (high - low)
    return np.where((high > low).all(1), np.nan_to_num(shares).prod(1), 0)
