"""Modulated deformable 3x3 convolution: bilinear samples at learnt offsets, times a kernel."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from skvg_jax.core.platform import on_cpu, platform
from skvg_jax.layers import cpu, gpu
from skvg_jax.layers.linear import FeatureMap, einsum, flatten_levels, split_levels
from skvg_jax.layers.remat import saved

Kernel = Float[Array, "groups taps*channels outputs"]
Cells = Float[Array, "batch cells channels"]
# The four cells around each sample, and their shares of it.
Corners = Int[Array, "*chunks_and_groups 4 batch samples"]
Weights = Float[Array, "*chunks_and_groups 4 batch samples"]


def deformable_convolution(
    maps: Sequence[FeatureMap],
    offsets: Sequence[Float[Array, "batch rows columns 18"]],
    modulations: Sequence[Float[Array, "batch rows columns 9"]],
    kernel: Float[Array, "3 3 channels outputs"],
    bias: Float[Array, " outputs"],
    stride: int = 1,
) -> list[Float[Array, "batch rows columns outputs"]]:
    """Of all a pyramid's maps at once. `offsets` holds dy and dx for each tap."""
    corners, weights, first_cell = [], [], 0
    for x, offset, modulation in zip(maps, offsets, modulations, strict=True):
        its_corners, its_weights = _bilinear(x.shape[1:3], offset, stride)
        corners.append(first_cell + its_corners)
        weights.append(its_weights * modulation.reshape(len(x), -1, 9))
        first_cell += x.shape[1] * x.shape[2]
    positions = sum(level.shape[2] for level in corners)
    chunks, groups = cpu.deformable_tiles(positions) if on_cpu() else (1, 1)

    def in_tiles(levels: list[Array]) -> Float[Array, "chunks groups 4 batch samples"]:
        spare = -positions % (chunks if on_cpu() else 8)  # matrix units take eight rows at a time
        taps = jnp.pad(jnp.concatenate(levels, 2), [(0, 0), (0, 0), (0, spare), (0, 0)])
        taps = taps.reshape(*taps.shape[:2], chunks, -1, groups, 9 // groups)
        return taps.transpose(2, 4, 0, 1, 3, 5).reshape(chunks, groups, *taps.shape[:2], -1)

    cells, kernel = flatten_levels(maps), kernel.reshape(groups, -1, len(bias))
    y = _convolve(cells, in_tiles(corners), in_tiles(weights), kernel)
    y = y.reshape(chunks, len(cells), -1, len(bias)).swapaxes(0, 1)
    y = saved((y.reshape(len(cells), -1, len(bias)) + bias).astype(cells.dtype))
    return split_levels(y[:, :positions], [offset.shape[1:3] for offset in offsets])


def _bilinear(
    size: Sequence[int], offsets: Float[Array, "batch rows columns 18"], stride: int
) -> tuple[Int[Array, "4 batch positions 9"], Float[Array, "4 batch positions 9"]]:
    (batch, rows, columns, _), (height, width) = offsets.shape, size
    tap_y, tap_x = np.indices((3, 3)).reshape(2, 9) - 1
    ys = stride * jnp.arange(rows)[:, None, None] + tap_y + offsets[..., 0::2]
    xs = stride * jnp.arange(columns)[:, None] + tap_x + offsets[..., 1::2]
    pairs = [
        (row * width + column, row_weight * column_weight)
        for row, row_weight in _neighbours(ys, height)
        for column, column_weight in _neighbours(xs, width)
    ]
    corners, weights = (
        jnp.stack(four).reshape(4, batch, -1, 9) for four in zip(*pairs, strict=True)
    )
    return corners, weights


@jax.custom_vjp
def _convolve(cells: Cells, corners: Corners, weights: Weights, kernel: Kernel) -> Array:
    kernel = kernel.astype(cells.dtype)
    zeros = jnp.zeros((corners[0, 0, 0].size * len(kernel) // 9, kernel.shape[-1]))

    def add_group(total: Array, group: tuple) -> tuple[Array, None]:
        return total + einsum("ni,io->no", _samples(cells, *group), group[2]), None

    return jax.lax.map(
        lambda c: jax.lax.scan(add_group, zeros, (*c, kernel))[0], (corners, weights)
    )


def _convolve_backward(inputs: tuple[Cells, Corners, Weights, Kernel], grad: Array) -> tuple:
    """Autodiff would store every sample, and scatter each corner into a map of its own."""
    cells, corners, weights, kernel = inputs
    rounded = kernel.astype(cells.dtype)

    def add_group(grad: Array, d_cells: Cells, group: tuple[Corners, Weights, Array]) -> Any:
        corners, weights, kernel = group
        d_kernel = einsum("no,ni->io", grad, _samples(cells, *group)).astype(jnp.float32)
        d_samples = einsum("no,io->ni", grad, kernel).astype(jnp.float32)
        d_samples = d_samples.reshape(len(cells), -1, cells.shape[2])
        d_weights = jnp.stack([(_pick(cells, corner) * d_samples).sum(-1) for corner in corners])
        spread = gpu.spread if platform() == "gpu" else _spread
        return spread(d_cells, corners, weights, d_samples), (d_weights, d_kernel)

    def add_chunk(totals: tuple[Cells, Kernel], chunk: tuple[Corners, Weights, Array]) -> Any:
        add = partial(add_group, chunk[2].astype(cells.dtype))
        d_cells, (d_weights, d_kernel) = jax.lax.scan(add, totals[0], (*chunk[:2], rounded))
        return (d_cells, totals[1] + d_kernel), d_weights

    zeros = jnp.zeros(cells.shape), jnp.zeros(kernel.shape)
    (d_cells, d_kernel), d_weights = jax.lax.scan(add_chunk, zeros, (corners, weights, grad))
    return d_cells.astype(cells.dtype), None, d_weights, d_kernel.astype(kernel.dtype)


_convolve.defvjp(lambda *inputs: (_convolve(*inputs), inputs), _convolve_backward)


def _samples(cells: Cells, corners: Corners, weights: Weights, kernel: Array) -> Array:
    terms = (_pick(cells, c) * w[..., None] for c, w in zip(corners, weights, strict=True))
    return sum(terms, next(terms)).astype(cells.dtype).reshape(-1, len(kernel))


@jax.vmap
def _pick(cells: Array, places: Array) -> Array:
    return cells.at[places].get(mode="promise_in_bounds")


@partial(jax.vmap, in_axes=(0, 1, 1, 0))
def _spread(cells: Array, corners: Array, weights: Array, samples: Array) -> Array:
    for corner, weight in zip(corners, weights, strict=True):
        cells = cells.at[corner].add(samples * weight[:, None], mode="promise_in_bounds")
    return cells


def _neighbours(places: Array, size: int) -> list[tuple[Array, Array]]:
    """The cells below and above each place, with their weights: zero for a cell off the map."""
    low = jnp.floor(places)
    return [
        (
            cell.clip(0, size - 1).astype(jnp.int32),
            jnp.where((cell >= 0) & (cell < size), weight, 0),
        )
        for cell, weight in ((low, low + 1 - places), (low + 1, places - low))
    ]
