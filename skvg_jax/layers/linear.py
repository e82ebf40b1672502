"""Products, linear maps and convolutions. Weights are float32; the input sets the precision."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from skvg_jax.layers.platform import on_cpu

FeatureMap = Float[Array, "batch height width channels"]

_XAVIER = nnx.initializers.xavier_uniform()


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(spec: str, a: Array, b: Array) -> Float[Array, "..."]:
    """An einsum with operands in `a`'s precision and a float32 result, in both passes.

    Autodiff would multiply by a float32 cotangent, and so miss the bfloat16 kernels.
    """
    if a.dtype == jnp.float32:
        return jnp.einsum(spec, a, b.astype(a.dtype), precision="highest")
    b = b.astype(a.dtype)
    a_axes, b_axes, out_axes = spec.replace("->", ",").split(",")
    if on_cpu() and a_axes[:-1] == b_axes[:-1] and a_axes[-2] not in out_axes:
        # XLA's bfloat16 CPU kernels need the left operand's summed axis last; otherwise XLA uses
        # float32, at half the speed. The narrower operand is the cheaper one to transpose.
        left, right = sorted((a, b), key=lambda operand: operand.shape[-1])
        y = jnp.matmul(_transposed(left), right, preferred_element_type=jnp.float32)
        rows = a_axes[-1] if left is a else b_axes[-1]
        return y if rows == out_axes[-2] else jax.lax.optimization_barrier(y).mT
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


def _transposed(x: Float[Array, "*batch length width"]) -> Float[Array, "*batch width length"]:
    """In two steps, because XLA folds a single transpose back into the product."""
    *batch, length, width = x.shape
    block = max(size for size in range(1, 65) if length % size == 0)
    blocks = jax.lax.optimization_barrier(x.reshape(*batch, -1, block, width).mT)
    return blocks.swapaxes(-2, -3).reshape(*batch, width, length)


def _product_forward(spec: str, a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    return product(spec, a, b), (a, b)


def _product_backward(spec: str, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    a, b = saved
    a_axes, b_axes, out_axes = spec.replace("->", ",").split(",")
    grad = grad.astype(a.dtype)
    return (
        product(f"{out_axes},{b_axes}->{a_axes}", grad, b).astype(a.dtype),
        product(f"{a_axes},{out_axes}->{b_axes}", a, grad).astype(b.dtype),
    )


product.defvjp(_product_forward, _product_backward)


def affine(
    x: Float[Array, "... inputs"],
    kernel: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"] | None = None,
) -> Float[Array, "... outputs"]:
    y = product("ni,io->no", x.reshape(-1, x.shape[-1]), kernel)
    y = y if bias is None else y + bias
    return y.astype(x.dtype).reshape(*x.shape[:-1], kernel.shape[-1])


def convolve(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    bias: Float[Array, " outputs"],
    stride: int = 1,
) -> Float[Array, "batch new_height new_width outputs"]:
    """Pads `size // 2` on every side, as PyTorch models do, unless it cuts disjoint patches."""
    size = kernel.shape[0]
    matrix = kernel.reshape(-1, kernel.shape[-1])
    if size == 1:
        return affine(x[:, ::stride, ::stride], matrix, bias)
    if size == stride:
        batch, height, width, channels = x.shape
        patches = x.reshape(batch, height // size, size, width // size, size * channels)
        patches = patches.swapaxes(2, 3).reshape(batch, height // size, width // size, -1)
        return affine(patches, matrix, bias)
    if on_cpu() and size == 3:  # XLA's CPU convolutions have no bfloat16 kernels
        padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        if stride == 1 and 4 * len(bias) <= x.shape[-1]:  # fewer outputs than inputs to move
            each_tap = affine(padded, jnp.moveaxis(kernel, 2, 0).reshape(x.shape[-1], -1))
            return sum(_shifted(jnp.split(each_tap, 9, -1)), bias).astype(x.dtype)
        return affine(jnp.concatenate(_shifted([padded] * 9, stride), -1), matrix, bias)
    y = jax.lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        [(size // 2, size // 2)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest" if x.dtype == jnp.float32 else None,
    )
    return y + bias.astype(x.dtype)


def _shifted(maps: Sequence[FeatureMap], stride: int = 1) -> list[FeatureMap]:
    """Nine padded maps, each as its own tap of a 3x3 kernel sees it."""
    _, height, width, _ = maps[0].shape
    return [
        x[:, i : i + height - 2 : stride, j : j + width - 2 : stride]
        for x, (i, j) in zip(maps, np.ndindex(3, 3), strict=True)
    ]


class Linear(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        rngs: nnx.Rngs,
        use_bias: bool = True,
        init: nnx.Initializer = _XAVIER,
    ) -> None:
        self.kernel = nnx.Param(init(rngs.params(), (inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if use_bias else None

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return affine(x, self.kernel[...], None if self.bias is None else self.bias[...])


class Conv(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        rngs: nnx.Rngs,
        stride: int = 1,
        init: nnx.Initializer = _XAVIER,
    ) -> None:
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.stride = stride

    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch new_height new_width outputs"]:
        return convolve(x, self.kernel[...], self.bias[...], self.stride)
