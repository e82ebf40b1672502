"""From scored regions to a short list of detections, at fixed shapes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from skvg_jax.layers.linear import einsum
from skvg_jax.models.levilm.anchors import decode, inclusive_iou, level_slices, make_anchors
from skvg_jax.models.levilm.glip import LevelShapes, Regions

_LEAST_PROBABILITY = 0.05
_MOST_A_LEVEL = 1000
_MOST_OVERLAP = 0.6
_MOST_DETECTIONS = 100


class Detections(NamedTuple):
    """Best first. Empty places score 0."""

    boxes: Float[Array, "detections 4"]
    scores: Float[Array, " detections"]
    phrases: Int[Array, " detections"]
    positions: Int[Array, " detections"]


def detect(
    regions: Regions,
    phrases: Bool[Array, "phrases tokens"],
    shapes: LevelShapes,
    frame: Float[Array, "4"],
) -> Detections:
    """Boxes have inclusive corners, and are clipped to the inclusive `frame`."""
    means = phrases / jnp.maximum(phrases.sum(-1, keepdims=True), 1)
    probability = einsum("nt,pt->np", jax.nn.sigmoid(regions.logits), means)
    scores = jnp.sqrt(probability * jax.nn.sigmoid(regions.centerness)[:, None])
    scores = jnp.where(probability > _LEAST_PROBABILITY, scores, 0)

    pairs = [
        level.start * len(phrases)
        + jax.lax.top_k(scores[level].ravel(), min(_MOST_A_LEVEL, scores[level].size))[1]
        for level in level_slices(shapes)
    ]
    positions, phrase = jnp.divmod(jnp.concatenate(pairs), len(phrases))
    boxes = decode(regions.deltas[positions], make_anchors(shapes)[positions])
    boxes = boxes.clip(jnp.tile(frame[:2], 2), jnp.tile(frame[2:], 2))
    kept, kept_scores = _suppress(boxes, scores[positions, phrase], phrase)
    return Detections(boxes[kept], kept_scores, phrase[kept], positions[kept])


def _suppress(
    boxes: Float[Array, "n 4"], scores: Float[Array, " n"], phrases: Int[Array, " n"]
) -> tuple[Int[Array, " detections"], Float[Array, " detections"]]:
    """Greedy non-maximum suppression within each phrase, stopped once the list is full."""

    def take_best(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = left.argmax()
        beaten = (inclusive_iou(boxes, boxes[best]) > _MOST_OVERLAP) & (phrases == phrases[best])
        return jnp.where(beaten, 0, left).at[best].set(0), (best, left[best])

    return jax.lax.scan(take_best, scores, length=_MOST_DETECTIONS)[1]
