"""Anchors, box coding and ATSS assignment. Boxes here have inclusive corners, as in GLIP."""

import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from skvg_jax.core.boxes import cxcywh_to_xyxy, inclusive_to_xyxy, iou_xyxy, xyxy_to_cxcywh

BACKGROUND = -1

_FINEST_STRIDE = 8
_STRIDES_A_SIDE = 8
_NEAREST = 9  # candidates for a box on each level


def make_anchors(shapes: Sequence[tuple[int, int]]) -> Float[Array, "positions 4"]:
    levels = []
    for level, shape in enumerate(shapes):
        stride = _FINEST_STRIDE << level
        centres = jnp.indices(shape)[::-1].reshape(2, -1).T * stride + (stride - 1) / 2
        reach = (_STRIDES_A_SIDE * stride - 1) / 2
        levels.append(jnp.concatenate([centres - reach, centres + reach], -1))
    return jnp.concatenate(levels)


def level_slices(shapes: Sequence[tuple[int, int]]) -> Iterator[slice]:
    start = 0
    for height, width in shapes:
        yield slice(start, start := start + height * width)


def decode(deltas: Float[Array, "n 4"], anchors: Float[Array, "n 4"]) -> Float[Array, "n 4"]:
    centres, spans = jnp.split(xyxy_to_cxcywh(anchors), 2, -1)
    centres += (spans + 1) * deltas[:, :2] / 10
    sizes = (spans + 1) * jnp.exp(jnp.minimum(deltas[:, 2:] / 5, math.log(62.5)))
    return cxcywh_to_xyxy(jnp.concatenate([centres, sizes - 1], -1))


def inclusive_iou(a: Float[Array, "... 4"], b: Float[Array, "... 4"]) -> Float[Array, "..."]:
    return iou_xyxy(inclusive_to_xyxy(a), inclusive_to_xyxy(b))


def margins(anchors: Float[Array, "... 4"], boxes: Float[Array, "... 4"]) -> Float[Array, "... 4"]:
    """From each anchor's centre to the box's left, top, right and bottom; negative outside."""
    centres = xyxy_to_cxcywh(anchors)[..., :2]
    return jnp.concatenate([centres - boxes[..., :2], boxes[..., 2:] - centres], -1)


def assign(
    boxes: Float[Array, "boxes 4"], shapes: Sequence[tuple[int, int]]
) -> Int[Array, " positions"]:
    """The box that each anchor answers for, or BACKGROUND."""
    anchors = make_anchors(shapes)
    overlaps = inclusive_iou(anchors, boxes[:, None])
    apart = (xyxy_to_cxcywh(anchors) - xyxy_to_cxcywh(boxes)[:, None])[..., :2]
    distances = jnp.square(apart).sum(-1)
    nearest = jnp.concatenate(
        [
            level.start
            + jax.lax.top_k(-distances[:, level], min(_NEAREST, level.stop - level.start))[1]
            for level in level_slices(shapes)
        ],
        -1,
    )
    candidates = jnp.take_along_axis(overlaps, nearest, -1)
    threshold = candidates.mean(-1, keepdims=True) + candidates.std(-1, ddof=1, keepdims=True)
    positive = (
        (jnp.arange(len(anchors))[:, None] == nearest[:, None]).any(-1)
        & (overlaps >= threshold)
        & (margins(anchors, boxes[:, None]).min(-1) > 0.01)
    )
    return jnp.where(positive.any(0), jnp.where(positive, overlaps, -1).argmax(0), BACKGROUND)
