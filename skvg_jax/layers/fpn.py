"""GLIP's feature pyramid, P3 upwards."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from skvg_jax.layers.dropout import Rngs
from skvg_jax.layers.linear import Conv3x3, FeatureMap, Linear


class FeaturePyramid(nnx.Module):
    def __init__(
        self, inputs: Sequence[int], width: int, levels: int, drop_block: float, *, rngs: nnx.Rngs
    ) -> None:
        self.laterals = nnx.List(Linear(channels, width, rngs=rngs) for channels in inputs)
        self.outputs = nnx.List(Conv3x3(width, width, rngs=rngs) for _ in inputs)
        self.extras = nnx.List(
            Conv3x3(width, width, strides=2, rngs=rngs) for _ in range(levels - len(inputs))
        )
        self.drop_block = drop_block

    def __call__(self, maps: Sequence[FeatureMap], rngs: Rngs = None) -> list[FeatureMap]:
        x = self.laterals[-1](maps[-1])
        levels = [self.outputs[-1](x)]
        for level in reversed(range(len(maps) - 1)):
            x = self.laterals[level](maps[level]) + x.repeat(2, 1).repeat(2, 2)
            levels.insert(0, self.outputs[level](_drop_blocks(x, self.drop_block, rngs)))
        for number, extra in enumerate(self.extras):
            levels.append(extra(jax.nn.relu(levels[-1]) if number else levels[-1]))
        return levels


def _drop_blocks(x: FeatureMap, rate: float, rngs: Rngs) -> FeatureMap:
    """Zeroes 3x3 blocks. Each image is rescaled by its own kept share, not by its batch's."""
    if rngs is None or rate == 0:
        return x
    centres = rngs.bernoulli(rate / 9, (*x.shape[:3], 1))
    kept = ~jax.lax.reduce_window(
        centres, False, jax.lax.bitwise_or, (1, 3, 3, 1), (1,) * 4, "SAME"
    )
    return (x * (kept / jnp.maximum(kept.mean((1, 2), keepdims=True), 1e-6))).astype(x.dtype)
