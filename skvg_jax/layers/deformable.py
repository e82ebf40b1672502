"""Modulated deformable 3x3 convolution. `python -m benchmarks.deformable` compares its forms."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from skvg_jax.layers.linear import FeatureMap, product
from skvg_jax.layers.mode import worth_keeping
from skvg_jax.layers.platform import on_cpu

Taps = Float[Array, "batch positions 9"]
Kernel = Float[Array, "9*channels outputs"]
Outputs = Float[Array, "batch positions outputs"]
Cells = Float[Array, "batch cells channels"]
Kernels = Float[Array, "turns inputs outputs"]
Stretches = Float[Array, "stretches batch*positions outputs"]
Form = Callable[[FeatureMap, Taps, Taps, Taps, Kernel], Outputs]

_TURN_SAMPLES = 1024  # few enough to stay in a CPU's cache


def deformable_convolution(
    x: FeatureMap,
    offsets: Float[Array, "batch rows columns 18"],
    modulation: Float[Array, "batch rows columns 9"],
    kernel: Float[Array, "3 3 channels outputs"],
    bias: Float[Array, " outputs"],
    stride: int = 1,
    form: Form | None = None,
) -> Float[Array, "batch rows columns outputs"]:
    """`offsets` holds dy and dx for each tap in turn. Outside the map, `x` is zero."""
    batch, rows, columns, _ = offsets.shape
    tap_y, tap_x = np.indices((3, 3)).reshape(2, 9) - 1
    ys = stride * jnp.arange(rows)[:, None, None] + tap_y + offsets[..., 0::2]
    xs = stride * jnp.arange(columns)[:, None] + tap_x + offsets[..., 1::2]
    ys, xs, gains = (values.reshape(batch, -1, 9) for values in (ys, xs, modulation))
    y = (form or _fastest_form(rows * columns))(x, ys, xs, gains, kernel.reshape(-1, len(bias)))
    return worth_keeping((y + bias).astype(x.dtype)).reshape(batch, rows, columns, -1)


def _fastest_form(positions: int) -> Form:
    if not on_cpu() or 9 * positions <= _TURN_SAMPLES:  # an accelerator prefers few, large kernels
        return by_gather
    return partial(by_gather, turns=9, stretches=-(-positions // _TURN_SAMPLES))


class _Reads(NamedTuple):
    """The four cells around each sample. A turn takes some taps of one stretch of positions."""

    corners: Int[Array, "*stretches_and_turns 4 batch samples"]
    weights: Float[Array, "*stretches_and_turns 4 batch samples"]


def by_gather(
    x: FeatureMap,
    ys: Taps,
    xs: Taps,
    gains: Taps,
    kernel: Kernel,
    turns: int = 1,
    stretches: int = 1,
) -> Outputs:
    (batch, height, width, channels), positions = x.shape, ys.shape[1]

    def in_turns(taps: Taps) -> Float[Array, "stretches turns batch samples"]:
        taps = jnp.pad(taps, [(0, 0), (0, -positions % stretches), (0, 0)])
        taps = taps.reshape(batch, stretches, -1, turns, 9 // turns)
        return taps.transpose(1, 3, 0, 2, 4).reshape(stretches, turns, batch, -1)

    ys, xs, gains = map(in_turns, (ys, xs, gains))
    pairs = [
        (row * width + column, gains * row_weight * column_weight)
        for row, row_weight in _neighbours(ys, height)
        for column, column_weight in _neighbours(xs, width)
    ]
    reads = _Reads(*(jnp.stack(four, 2) for four in zip(*pairs, strict=True)))
    outputs = kernel.shape[1]
    y = _convolve(x.reshape(batch, -1, channels), reads, kernel.reshape(turns, -1, outputs))
    y = y.reshape(stretches, batch, -1, outputs).swapaxes(0, 1)
    return y.reshape(batch, -1, outputs)[:, :positions]


@jax.custom_vjp
def _convolve(cells: Cells, reads: _Reads, kernels: Kernels) -> Stretches:
    kernels = kernels.astype(cells.dtype)
    (batch, samples), (inputs, outputs) = reads.corners.shape[-2:], kernels.shape[1:]
    zeros = jnp.zeros((batch * samples * cells.shape[-1] // inputs, outputs))

    def add_turn(total: Array, turn: tuple[_Reads, Array]) -> tuple[Array, None]:
        return total + product("ni,io->no", _samples(cells, *turn), turn[1]), None

    return jax.lax.map(lambda stretch: jax.lax.scan(add_turn, zeros, (stretch, kernels))[0], reads)


def _convolve_backward(
    saved: tuple[Cells, _Reads, Kernels], grad: Stretches
) -> tuple[Cells, _Reads, Kernels]:
    """Autodiff would store every sample, and scatter each corner into a map of its own."""
    cells, reads, kernels = saved
    rounded = kernels.astype(cells.dtype)

    def undo_stretch(totals: tuple[Cells, Kernels], stretch: tuple[_Reads, Array]) -> Any:
        (d_cells, d_kernels), (reads, grad) = totals, stretch
        undo: Callable = partial(_undo_turn, cells, grad.astype(cells.dtype))
        d_cells, (d_weights, more) = jax.lax.scan(undo, d_cells, (reads, rounded))
        return (d_cells, d_kernels + more), d_weights

    zeros = jnp.zeros(cells.shape), jnp.zeros(kernels.shape)
    (d_cells, d_kernels), d_weights = jax.lax.scan(undo_stretch, zeros, (reads, grad))
    d_reads = _Reads(None, d_weights)  # type: ignore[arg-type]
    return d_cells.astype(cells.dtype), d_reads, d_kernels.astype(kernels.dtype)


_convolve.defvjp(lambda *inputs: (_convolve(*inputs), inputs), _convolve_backward)


def _undo_turn(
    cells: Cells, grad: Array, d_cells: Cells, turn: tuple[_Reads, Array]
) -> tuple[Cells, tuple[Array, Array]]:
    reads, kernel = turn
    d_kernel = product("no,ni->io", grad, _samples(cells, reads, kernel))
    d_samples = product("no,io->ni", grad, kernel).reshape(len(cells), -1, cells.shape[2])
    d_weights = jnp.stack([_pick(cells, corner) * d_samples for corner in reads.corners]).sum(-1)
    for corner, weight in zip(*reads, strict=True):
        d_cells = _add_at(d_cells, corner, d_samples * weight[..., None])
    return d_cells, (d_weights, d_kernel)


def _samples(cells: Cells, reads: _Reads, kernel: Array) -> Float[Array, "batch*positions inputs"]:
    terms = (_pick(cells, c) * weight[..., None] for c, weight in zip(*reads, strict=True))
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
