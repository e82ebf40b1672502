"""Modulated deformable 3x3 convolution: bilinear samples at learnt offsets, times a kernel."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from skvg_jax.core.platform import on_cpu
from skvg_jax.layers import cpu
from skvg_jax.layers.linear import FeatureMap, einsum
from skvg_jax.layers.remat import saved

Taps = Float[Array, "batch positions 9"]
Kernel = Float[Array, "groups taps*channels outputs"]
Cells = Float[Array, "batch cells channels"]
# The four cells around each sample, and their shares of it.
Corners = Int[Array, "*chunks_and_groups 4 batch samples"]
Weights = Float[Array, "*chunks_and_groups 4 batch samples"]


def deformable_convolution(
    x: FeatureMap,
    offsets: Float[Array, "batch rows columns 18"],
    modulation: Float[Array, "batch rows columns 9"],
    kernel: Float[Array, "3 3 channels outputs"],
    bias: Float[Array, " outputs"],
    stride: int = 1,
) -> Float[Array, "batch rows columns outputs"]:
    """`offsets` holds dy and dx for each tap. Outside the map, `x` is zero."""
    batch, rows, columns, _ = offsets.shape
    tap_y, tap_x = np.indices((3, 3)).reshape(2, 9) - 1
    ys = stride * jnp.arange(rows)[:, None, None] + tap_y + offsets[..., 0::2]
    xs = stride * jnp.arange(columns)[:, None] + tap_x + offsets[..., 1::2]
    ys, xs, gains = (values.reshape(batch, -1, 9) for values in (ys, xs, modulation))
    chunks, groups = cpu.deformable_tiles(rows * columns) if on_cpu() else (1, 1)
    y = sample_and_multiply(x, ys, xs, gains, kernel.reshape(groups, -1, len(bias)), chunks)
    return saved((y + bias).astype(x.dtype)).reshape(batch, rows, columns, -1)


def sample_and_multiply(
    x: FeatureMap, ys: Taps, xs: Taps, gains: Taps, kernel: Kernel, chunks: int
) -> Float[Array, "batch positions outputs"]:
    """Takes the positions in that many `chunks`, and each chunk's taps in the kernel's groups."""
    (batch, height, width, channels), positions, groups = x.shape, ys.shape[1], len(kernel)

    def in_chunks(taps: Taps) -> Float[Array, "chunks groups batch samples"]:
        taps = jnp.pad(taps, [(0, 0), (0, -positions % chunks), (0, 0)])
        taps = taps.reshape(batch, chunks, -1, groups, 9 // groups)
        return taps.transpose(1, 3, 0, 2, 4).reshape(chunks, groups, batch, -1)

    ys, xs, gains = map(in_chunks, (ys, xs, gains))
    pairs = [
        (row * width + column, gains * row_weight * column_weight)
        for row, row_weight in _neighbours(ys, height)
        for column, column_weight in _neighbours(xs, width)
    ]
    corners, weights = (jnp.stack(four, 2) for four in zip(*pairs, strict=True))
    y = _convolve(x.reshape(batch, -1, channels), corners, weights, kernel)
    y = y.reshape(chunks, batch, -1, y.shape[-1]).swapaxes(0, 1)
    return y.reshape(batch, -1, y.shape[-1])[:, :positions]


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
        d_weights = jnp.stack([_pick(cells, corner) * d_samples for corner in corners]).sum(-1)
        for corner, weight in zip(corners, weights, strict=True):
            d_cells = _add_at(d_cells, corner, d_samples * weight[..., None])
        return d_cells, (d_weights, d_kernel)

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


@jax.vmap
def _add_at(cells: Array, places: Array, values: Array) -> Array:
    return cells.at[places].add(values, mode="promise_in_bounds")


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
