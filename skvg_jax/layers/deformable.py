"""Modulated deformable 3x3 convolution. `python -m benchmarks.deformable` compares its forms."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from skvg_jax.layers.linear import FeatureMap, affine, product
from skvg_jax.layers.mode import worth_keeping
from skvg_jax.layers.platform import on_cpu

Taps = Float[Array, "batch positions 9"]
Kernel = Float[Array, "9*channels outputs"]
Outputs = Float[Array, "batch positions outputs"]
Cells = Float[Array, "batch cells channels"]
Form = Callable[[FeatureMap, Taps, Taps, Taps, Kernel], Outputs]

# Up to this many cells, the matrix costs about the same as gathering, and needs no loop or scatter.
_MOST_CELLS_FOR_MATRIX = 128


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
    y = (form or _fastest_form(x))(x, ys, xs, gains, kernel.reshape(-1, len(bias)))
    return worth_keeping((y + bias).astype(x.dtype)).reshape(batch, rows, columns, -1)


def _fastest_form(x: FeatureMap) -> Form:
    if x.shape[1] * x.shape[2] <= _MOST_CELLS_FOR_MATRIX:
        return by_matrix
    # One tap's samples stay in a CPU's cache. An accelerator has fewer, larger kernels to launch.
    return partial(by_gather, turns=9 if on_cpu() else 1)


def by_matrix(x: FeatureMap, ys: Taps, xs: Taps, gains: Taps, kernel: Kernel) -> Outputs:
    batch, height, width, channels = x.shape

    def weights(places: Taps, size: int) -> Float[Array, "batch size samples"]:
        (low, low_weight), (high, high_weight) = _neighbours(places.reshape(batch, 1, -1), size)
        cells = jnp.arange(size)[:, None]
        return (cells == low) * low_weight + (cells == high) * high_weight

    down, across = weights(ys, height) * gains.reshape(batch, 1, -1), weights(xs, width)
    matrix = (down[:, :, None] * across[:, None]).reshape(batch, height * width, -1)
    samples = product("bns,bnc->bsc", matrix.astype(x.dtype), x.reshape(batch, -1, channels))
    return affine(samples.astype(x.dtype).reshape(batch, -1, len(kernel)), kernel)


class _Turn(NamedTuple):
    """Some of the taps, with the four cells around each of their samples."""

    corners: Int[Array, "*turns 4 batch samples"]
    weights: Float[Array, "*turns 4 batch samples"]
    kernel: Float[Array, "*turns inputs outputs"]


def by_gather(
    x: FeatureMap, ys: Taps, xs: Taps, gains: Taps, kernel: Kernel, turns: int
) -> Outputs:
    batch, height, width, channels = x.shape
    ys, xs, gains = (
        jnp.moveaxis(taps.reshape(batch, -1, turns, 9 // turns), 2, 0).reshape(turns, batch, -1)
        for taps in (ys, xs, gains)
    )
    pairs = [
        (row * width + column, gains * row_weight * column_weight)
        for row, row_weight in _neighbours(ys, height)
        for column, column_weight in _neighbours(xs, width)
    ]
    corners, weights = (jnp.stack(four, 1) for four in zip(*pairs, strict=True))
    kernels = kernel.reshape(turns, -1, kernel.shape[1])
    return _sum_of_turns(x.reshape(batch, -1, channels), _Turn(corners, weights, kernels))


@jax.custom_vjp
def _sum_of_turns(cells: Cells, turns: _Turn) -> Outputs:
    def add_turn(total: Array, turn: _Turn) -> tuple[Array, None]:
        return total + product("ni,io->no", _samples(cells, turn), turn.kernel), None

    (batch, samples), (inputs, outputs) = turns.corners.shape[-2:], turns.kernel.shape[-2:]
    zeros = jnp.zeros((batch * samples * cells.shape[-1] // inputs, outputs))
    return jax.lax.scan(add_turn, zeros, turns)[0].reshape(batch, -1, outputs)


def _sum_of_turns_backward(saved: tuple[Cells, _Turn], grad: Outputs) -> tuple[Cells, _Turn]:
    """Autodiff would store every sample, and scatter each corner into a map of its own."""
    cells, turns = saved
    grad = grad.astype(cells.dtype).reshape(-1, grad.shape[-1])

    def undo_turn(d_cells: Cells, turn: _Turn) -> tuple[Cells, tuple[Array, Array]]:
        d_kernel = product("no,ni->io", grad, _samples(cells, turn))
        d_samples = product("no,io->ni", grad, turn.kernel).reshape(len(cells), -1, cells.shape[2])
        d_weights = jnp.stack([_pick(cells, c) * d_samples for c in turn.corners]).sum(-1)
        for corner, weight in zip(turn.corners, turn.weights, strict=True):
            d_cells = _add_at(d_cells, corner, d_samples * weight[..., None])
        return d_cells, (d_weights, d_kernel.astype(turn.kernel.dtype))

    d_cells, d_turns = jax.lax.scan(undo_turn, jnp.zeros(cells.shape), turns)
    return d_cells.astype(cells.dtype), _Turn(None, *d_turns)  # type: ignore[arg-type]


_sum_of_turns.defvjp(lambda *inputs: (_sum_of_turns(*inputs), inputs), _sum_of_turns_backward)


def _samples(cells: Cells, turn: _Turn) -> Float[Array, "batch*positions inputs"]:
    corners = zip(turn.corners, turn.weights, strict=True)
    terms = (_pick(cells, corner) * weight[..., None] for corner, weight in corners)
    return sum(terms, next(terms)).astype(cells.dtype).reshape(-1, len(turn.kernel))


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
