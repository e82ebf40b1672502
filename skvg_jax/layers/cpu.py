"""Faster forms of a few operations for XLA's CPU backend. No other platform uses this module."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, linear_call
from jaxtyping import Array, Float

POSITIONS_IN_CACHE = 256  # how many a deformable convolution takes at a time


def einsum(spec: str, a: Array, b: Array) -> Array:
    if a.dtype != jnp.bfloat16:
        return jnp.einsum(spec, a, b.astype(a.dtype))
    return _bfloat16_einsum(spec, a, b).astype(a.dtype)


def dot_general(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """For `nnx.Linear`, which contracts the input's last axis."""
    return einsum("ni,io->no", x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], -1)


def conv_general_dilated(
    x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """As a matrix product, since the convolutions have no bfloat16 kernels and slow gradients."""
    size, stride, matrix = len(kernel), strides[0], kernel.reshape(-1, kernel.shape[-1])
    if size == 1:
        return dot_general(x[:, ::stride, ::stride], matrix)
    if size != 3:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    height, width = x.shape[1] - 2, x.shape[2] - 2
    taps = [x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(3, 3)]
    return dot_general(jnp.concatenate(taps, -1), matrix)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bfloat16_einsum(spec: str, a: Array, b: Array) -> Float[Array, "..."]:
    """The bfloat16 kernels need a float32 result, and the left operand's summed axis last."""
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    a_axes, b_axes, out_axes = spec.replace("->", ",").split(",")
    if a_axes[:-1] != b_axes[:-1] or a_axes[-2] in out_axes:
        return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)
    left, right = sorted((a, b), key=lambda operand: operand.shape[-1])  # the cheaper to transpose
    y = jnp.matmul(_transposed(left), right, preferred_element_type=jnp.float32)
    rows = a_axes[-1] if left is a else b_axes[-1]
    return y if rows == out_axes[-2] else jax.lax.optimization_barrier(y).mT


@partial(_bfloat16_einsum.defjvp, symbolic_zeros=True)
def _bfloat16_einsum_jvp(spec: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Autodiff's own transposes would multiply by a float32 cotangent, and miss those kernels."""
    (a, b), (da, db), dot = primals, tangents, _bfloat16_einsum
    x, y, z = spec.replace("->", ",").split(",")
    a_dtype, b_dtype, terms = a.dtype, b.dtype, []
    if not isinstance(da, SymbolicZero):
        back = lambda b, grad: dot(f"{z},{y}->{x}", grad, b).astype(a_dtype)  # noqa: E731
        terms.append(linear_call(lambda b, da: dot(spec, da, b), back, b, da))
    if not isinstance(db, SymbolicZero):
        back = lambda a, grad: dot(f"{x},{z}->{y}", a, grad).astype(b_dtype)  # noqa: E731
        terms.append(linear_call(lambda a, db: dot(spec, a, db), back, a, db))
    return dot(spec, a, b), sum(terms[1:], terms[0])


def _transposed(x: Float[Array, "*batch length width"]) -> Float[Array, "*batch width length"]:
    """In two steps, because XLA folds a single transpose back into the product."""
    *batch, length, width = x.shape
    block = max(size for size in range(1, 65) if length % size == 0)
    blocks = jax.lax.optimization_barrier(x.reshape(*batch, -1, block, width).mT)
    return blocks.swapaxes(-2, -3).reshape(*batch, width, length)
