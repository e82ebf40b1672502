"""GLIP's losses for one image and one prompt, and the paper's plain cross-entropy."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from data_pipelines.batching.tokenization import NO_ENTITY
from skvg_jax.core.boxes import giou_xyxy
from skvg_jax.layers.linear import einsum
from skvg_jax.models.levilm.anchors import BACKGROUND, assign, decode, make_anchors, margins
from skvg_jax.models.levilm.glip import LevelShapes, Regions


class Targets(NamedTuple):
    positive: Bool[Array, " positions"]
    tokens: Bool[Array, "positions tokens"]
    boxes: Float[Array, "positions 4"]
    centerness: Float[Array, " positions"]  # 0 on background

    @property
    def positives(self) -> Int[Array, ""]:
        return jnp.maximum(self.positive.sum(), 1)


def make_targets(
    boxes: Float[Array, "boxes 4"], phrases: Bool[Array, "boxes tokens"], shapes: LevelShapes
) -> Targets:
    """Background matches no token. GLIP has it match slot 255, a real token of a long prompt."""
    assigned = assign(boxes, shapes)
    positive = assigned != BACKGROUND
    before, after = jnp.split(margins(make_anchors(shapes), boxes[assigned]), 2, -1)
    balance = (jnp.minimum(before, after) / jnp.maximum(before, after)).prod(-1)
    centerness = jnp.sqrt(jnp.where(positive, balance, 0))
    return Targets(positive, phrases[assigned] & positive[:, None], boxes[assigned], centerness)


def focal_loss(
    regions: Regions, targets: Targets, mask: Bool[Array, " tokens"]
) -> Float[Array, ""]:
    losses = optax.sigmoid_focal_loss(regions.logits, targets.tokens, alpha=0.25, gamma=2)
    return losses.sum(where=mask) / targets.positives


def entity_cross_entropy(
    regions: Regions, targets: Targets, entities: Int[Array, " tokens"]
) -> Float[Array, ""]:
    """Equation 4. An entity's features, and so its logit, are the mean of its tokens'."""
    same = entities[:, None] == entities
    lengths = same.sum(0)
    logits = einsum("nt,te->ne", regions.logits, same / lengths)
    losses = optax.sigmoid_binary_cross_entropy(logits, targets.tokens) / lengths
    return losses.sum(where=entities != NO_ENTITY) / targets.positives


def box_loss(regions: Regions, targets: Targets, shapes: LevelShapes) -> Float[Array, ""]:
    low, high = jnp.split(decode(regions.deltas, make_anchors(shapes)), 2, -1)
    giou = giou_xyxy(jnp.concatenate([low, jnp.maximum(low, high)], -1), targets.boxes)
    return 2 * (targets.centerness * (1 - giou)).sum() / targets.centerness.sum().clip(1e-6)


def centerness_loss(regions: Regions, targets: Targets) -> Float[Array, ""]:
    losses = optax.sigmoid_binary_cross_entropy(regions.centerness, targets.centerness)
    return losses.sum(where=targets.positive) / targets.positives
