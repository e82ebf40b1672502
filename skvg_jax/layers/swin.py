"""The Swin Transformer as a detection backbone."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Int

from skvg_jax.layers.attention import Attention
from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import Conv, FeatureMap, LayerNorm, Linear
from skvg_jax.layers.remat import remat
from skvg_jax.layers.transformer import FeedForward


class SwinBlock(nnx.Module):
    def __init__(
        self, width: int, heads: int, window: int, shift: int, drop_path: float, *, rngs: nnx.Rngs
    ) -> None:
        self.norm1 = LayerNorm(width, rngs=rngs)
        self.attention = Attention(width, heads, rngs=rngs)
        self.position_bias = nnx.Param(jnp.zeros(((2 * window - 1) ** 2, heads)))
        self.norm2 = LayerNorm(width, rngs=rngs)
        self.mlp = FeedForward(width, 4 * width, "gelu", rngs=rngs)
        self.window, self.shift, self.drop_path = window, shift, drop_path

    @remat
    def __call__(self, x: FeatureMap, rngs: Rngs = None) -> FeatureMap:
        whole_images = (len(x), 1, 1, 1)
        x += dropout(self._attend_in_windows(self.norm1(x)), self.drop_path, rngs, whole_images)
        return x + dropout(self.mlp(self.norm2(x)), self.drop_path, rngs, whole_images)

    def _attend_in_windows(self, x: FeatureMap) -> FeatureMap:
        batch, height, width, _ = x.shape
        size, shift = self.window, self.shift
        rows, columns = -(-height // size), -(-width // size)
        x = jnp.pad(x, [(0, 0), (0, -height % size), (0, -width % size), (0, 0)])
        x = jnp.roll(x, (-shift, -shift), (1, 2))
        x = x.reshape(batch, rows, size, columns, size, -1).swapaxes(2, 3)
        x = x.reshape(batch, rows * columns, size * size, -1)

        bias = self.position_bias[...][_relative_places(size)].transpose(2, 0, 1)
        if shift:
            regions = jnp.asarray(_rolled_regions(rows, columns, size, shift))[:, None]
            bias += jnp.where(regions[..., None] == regions[..., None, :], 0.0, -100.0)
        x = self.attention(x, x, x, bias=bias)

        x = x.reshape(batch, rows, columns, size, size, -1).swapaxes(2, 3)
        x = x.reshape(batch, rows * size, columns * size, -1)
        return jnp.roll(x, (shift, shift), (1, 2))[:, :height, :width]


def _relative_places(size: int) -> Int[np.ndarray, "cells cells"]:
    y, x = np.indices((size, size)).reshape(2, -1)
    return (2 * size - 1) * (y[:, None] - y + size - 1) + x[:, None] - x + size - 1


def _rolled_regions(
    rows: int, columns: int, size: int, shift: int
) -> Int[np.ndarray, "windows cells"]:
    """Cells that only the roll made neighbours get different numbers."""
    y, x = (np.arange(n * size) >= n * size - shift for n in (rows, columns))
    regions = (2 * y[:, None] + x).reshape(rows, size, columns, size).swapaxes(1, 2)
    return regions.reshape(rows * columns, -1)


class PatchMerging(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.norm = LayerNorm(4 * width, rngs=rngs)
        self.reduction = Linear(4 * width, 2 * width, use_bias=False, rngs=rngs)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        x = jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)])
        batch, height, width, _ = x.shape
        x = x.reshape(batch, height // 2, 2, width // 2, 2, -1).transpose(0, 1, 3, 4, 2, 5)
        return self.reduction(self.norm(x.reshape(batch, height // 2, width // 2, -1)))


class Swin(nnx.Module):
    def __init__(
        self,
        width: int,
        depths: Sequence[int],
        head_width: int,
        window: int,
        drop_path: float,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.widths = tuple(width << stage for stage in range(len(depths)))
        self.patches = Conv(3, width, (4, 4), 4, padding="VALID", rngs=rngs)
        # With no bias, padding would stay zero, and each norm multiply its gradient by 300.
        self.patches.bias[...] = jnp.linspace(-0.1, 0.1, width)
        self.patch_norm = LayerNorm(width, rngs=rngs)
        rates = iter(np.linspace(0, drop_path, sum(depths)).tolist())
        self.stages = nnx.List(
            nnx.List(
                SwinBlock(w, w // head_width, window, i % 2 * (window // 2), next(rates), rngs=rngs)
                for i in range(depth)
            )
            for w, depth in zip(self.widths, depths, strict=True)
        )
        self.merges = nnx.List(PatchMerging(w, rngs=rngs) for w in self.widths[:-1])
        self.norms = nnx.List(LayerNorm(w, rngs=rngs) for w in self.widths[1:])

    def __call__(self, pixels: FeatureMap, rngs: Rngs = None) -> list[FeatureMap]:
        """Every stage's output. The first, which nothing reads, has no norm."""
        x = self.patch_norm(self.patches(pixels))
        outputs = []
        for stage, blocks in enumerate(self.stages):
            x = self.merges[stage - 1](x) if stage else x
            for block in blocks:
                x = block(x, rngs)
            outputs.append(self.norms[stage - 1](x) if stage else x)
        return outputs
