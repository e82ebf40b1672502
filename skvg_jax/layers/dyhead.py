"""One layer of the Dynamic Head: attention over space, over scales and over channels."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from skvg_jax.layers.deformable import deformable_convolution
from skvg_jax.layers.linear import Conv3x3, FeatureMap, GroupNorm, Linear, einsum
from skvg_jax.layers.remat import saved

Levels = Sequence[FeatureMap]


class Branch(nnx.Module):
    def __init__(self, width: int, groups: int, stride: int, *, rngs: nnx.Rngs) -> None:
        self.conv = Conv3x3(width, width, strides=stride, rngs=rngs)
        self.norm = GroupNorm(width, groups, rngs=rngs)

    def __call__(self, maps: Levels, offsets: Levels, modulations: Levels) -> list[FeatureMap]:
        if not maps:
            return []
        kernel, bias, stride = self.conv.kernel[...], self.conv.bias[...], self.conv.strides
        convolved = deformable_convolution(maps, offsets, modulations, kernel, bias, stride)
        return list(map(self.norm, convolved))


class DyConv(nnx.Module):
    def __init__(self, width: int, groups: int, *, rngs: nnx.Rngs) -> None:
        self.offset = Conv3x3(width, 27, rngs=rngs, kernel_init=nnx.initializers.zeros)
        self.same = Branch(width, groups, 1, rngs=rngs)
        self.finer = Branch(width, groups, 2, rngs=rngs)
        self.coarser = Branch(width, groups, 1, rngs=rngs)
        small = nnx.initializers.normal(0.01)
        self.scale_attention = Linear(width, 1, rngs=rngs, kernel_init=small)
        self.squeeze = Linear(width, width // 4, rngs=rngs)
        self.excite = Linear(width // 4, 4 * width, rngs=rngs, kernel_init=small)

    def __call__(self, levels: Levels) -> list[FeatureMap]:
        outputs = []
        for x, branches in zip(levels, self.branches(levels), strict=True):
            branches = [_upsample(branch, x.shape[1:3]) for branch in branches]
            means = [branch.mean((1, 2), jnp.float32, keepdims=True) for branch in branches]
            gains = [jax.nn.hard_sigmoid(jax.nn.relu(self.scale_attention(m))) for m in means]
            # The mean is linear, so the mixture's needs no further pass over the map.
            mixed, mean = (
                reduce(add, (g / len(gains) * part for g, part in zip(gains, parts, strict=True)))
                for parts in (branches, means)
            )
            outputs.append(self._dynamic_relu(mixed, mean).astype(x.dtype))
        return outputs

    def branches(self, levels: Levels) -> list[list[FeatureMap]]:
        """What each level gets from itself, the finer one and the coarser, under one offset map."""
        predicted = [saved(self.offset(x)).astype(jnp.float32) for x in levels]
        offsets = [x[..., :18] for x in predicted]
        modulations = [jax.nn.sigmoid(x[..., 18:]) for x in predicted]
        sizes = [x.shape[1:3] for x in levels[1:]]
        misread = (list(map(_misread, maps, sizes)) for maps in (offsets, modulations))
        same = self.same(levels, offsets, modulations)
        finer = [None, *self.finer(levels[:-1], offsets[1:], modulations[1:])]
        coarser = [*self.coarser(levels[1:], *misread), None]
        return [
            [x for x in three if x is not None] for three in zip(same, finer, coarser, strict=True)
        ]

    def _dynamic_relu(self, x: FeatureMap, mean: Float[Array, "batch 1 1 channels"]) -> FeatureMap:
        gates = jax.nn.hard_sigmoid(self.excite(jax.nn.relu(self.squeeze(mean))))
        u1, u2, u3, u4 = jnp.split(gates, 4, -1)
        return jnp.maximum(2 * u1 * x + u2 - 0.5, (2 * u3 - 1) * x + u4 - 0.5)


def _misread(x: FeatureMap, size: Sequence[int]) -> FeatureMap:
    """A larger channels-first map's leading values, taken for a map of `size`.

    GLIP hands its CUDA kernel offsets of the wrong size, and the kernel reads them so. The
    released weights were trained that way: cropping or resizing instead gives other outputs.
    """
    batch, channels = len(x), x.shape[-1]
    leading = x.transpose(0, 3, 1, 2).reshape(batch, -1)[:, : channels * size[0] * size[1]]
    return leading.reshape(batch, channels, *size).transpose(0, 2, 3, 1)


def _upsample(x: FeatureMap, size: Sequence[int]) -> FeatureMap:
    """Bilinear, with the corner cells aligned."""
    if x.shape[1:3] == tuple(size):
        return x
    down, across = (_interpolation(old, new) for old, new in zip(x.shape[1:3], size, strict=True))
    wide = einsum("bhwc,wx->bhxc", x.astype(jnp.float32), across)
    return einsum("bhxc,hy->byxc", wide, down).astype(x.dtype)


def _interpolation(old: int, new: int) -> Float[Array, "old new"]:
    distances = np.abs(np.arange(old)[:, None] - np.linspace(0, old - 1, new))
    return jnp.asarray((1 - distances).clip(0), jnp.float32)
