"""Faster forms of a few operations for XLA's CPU backend. No other platform uses this module."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import ad_checkpoint
from jax.custom_derivatives import SymbolicZero, linear_call
from jaxtyping import Array, Float

_SAMPLES_IN_CACHE = 1024


def einsum(spec: str, a: Array, b: Array) -> Array:
    if a.dtype != jnp.bfloat16:
        return jnp.einsum(spec, a, b.astype(a.dtype))
    return _bfloat16_einsum(spec, a, b).astype(a.dtype)


def _linear(x: Array, kernel: Array, bias: Array | int = 0) -> Array:
    """The bias is added in float32 and two dimensions, where its gradient is summed fastest."""
    product = _bfloat16_einsum if x.dtype == jnp.bfloat16 else einsum
    y = product("ni,io->no", x.reshape(-1, len(kernel)), kernel) + bias
    return y.astype(x.dtype).reshape(*x.shape[:-1], kernel.shape[1])


class FlatLinear(nnx.Linear):
    def __call__(self, x: Float[Array, "... inputs"]) -> Array:  # type: ignore[override]
        return _linear(x, self.kernel[...], 0 if self.bias is None else self.bias[...])


def conv_general_dilated(
    x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """As a matrix product, since the convolutions have no bfloat16 kernels and slow gradients."""
    size, stride, matrix = len(kernel), strides[0], kernel.reshape(-1, kernel.shape[-1])
    spacings = (*options.get("lhs_dilation", ()), *options.get("rhs_dilation", ()))
    plain = {*spacings, options.get("feature_group_count", 1)} == {1} and len(set(strides)) == 1
    if not plain or isinstance(padding, str) or kernel.shape[:-2] not in ((1, 1), (3, 3)):
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    if size == 1:
        return _linear(x[:, ::stride, ::stride], matrix)
    (height, width), (inputs, outputs) = np.subtract(x.shape[1:3], 2), kernel.shape[2:]
    taps = [np.s_[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(3, 3)]
    if stride == 1 and 4 * outputs <= inputs:  # fewer outputs than inputs to move
        each = jnp.split(_linear(x, jnp.moveaxis(kernel, 2, 0).reshape(inputs, -1)), 9, -1)
        return reduce(jnp.add, (y[tap] for y, tap in zip(each, taps, strict=True)))
    return _linear(jnp.concatenate([x[tap] for tap in taps], -1), matrix)


def deformable_tiles(positions: int) -> tuple[int, int]:
    """How many chunks of positions and groups of taps keep the samples in the cache."""
    return -(-positions // _SAMPLES_IN_CACHE), 1 if 9 * positions <= _SAMPLES_IN_CACHE else 9


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def checkpoint_name(x: Array, name: str) -> Array:
    """Stores bfloat16 as bits, since XLA copies a loop's whole store to float32 to slice it."""
    return x


@checkpoint_name.defjvp
def _name_the_bits(name: str, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    [x] = primals
    bits = x.view(jnp.uint16) if x.dtype == jnp.bfloat16 else x
    return ad_checkpoint.checkpoint_name(bits, name).view(x.dtype), tangents[0]


class FlatLayerNorm(nnx.LayerNorm):
    """With a leading axis of one, the weights' gradients are summed ten times as slowly."""

    def __call__(self, x: Float[Array, "... width"]) -> Array:  # type: ignore[override]
        return super().__call__(x.reshape(-1, x.shape[-1])).reshape(x.shape)


class SpaceFirstGroupNorm(nnx.GroupNorm):
    """Averaging over space first keeps the large reduction contiguous in channels."""

    def __call__(self, x: Float[Array, "batch h w channels"]) -> Array:  # type: ignore[override]
        def group_mean(x: Array) -> Float[Array, "batch 1 1 channels"]:
            means = x.mean((1, 2)).reshape(len(x), 1, 1, self.num_groups, -1).mean(-1)
            return means.repeat(self.group_size, -1)

        assert self.scale is not None and self.bias is not None
        centred = x.astype(jnp.float32) - group_mean(x.astype(jnp.float32))
        gain = jax.lax.rsqrt(group_mean(jnp.square(centred)) + self.epsilon) * self.scale
        return (centred * gain + self.bias).astype(x.dtype)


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
