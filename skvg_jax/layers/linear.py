"""Flax's layers with PyTorch's defaults. Weights are float32; the input sets the precision."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from skvg_jax.core.platform import on_cpu
from skvg_jax.layers import cpu

FeatureMap = Float[Array, "batch height width channels"]


def _in_input_dtype(arrays: tuple, **_: Any) -> list:
    return [x if x is None else x.astype(arrays[0].dtype) for x in arrays]


def einsum(spec: str, a: Array, b: Array) -> Array:
    """In `a`'s precision."""
    return cpu.einsum(spec, a, b) if on_cpu() else jnp.einsum(spec, a, b.astype(a.dtype))


def unit(x: Float[Array, "... width"]) -> Float[Array, "... width"]:
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-6)


def flatten_levels(levels: Sequence[FeatureMap]) -> Float[Array, "batch positions channels"]:
    return jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in levels], 1)


def split_levels(
    flat: Float[Array, "batch positions channels"], shapes: Sequence[Sequence[int]]
) -> list[FeatureMap]:
    parts = jnp.split(flat, list(accumulate(h * w for h, w in shapes[:-1])), 1)
    return [x.reshape(len(x), *shape, -1) for x, shape in zip(parts, shapes, strict=True)]


def _by_platform(plain: Callable[..., Any], faster_on_cpu: Callable[..., Any]) -> Any:
    return lambda *args, **kwargs: (faster_on_cpu if on_cpu() else plain)(*args, **kwargs)


conv_general_dilated = _by_platform(jax.lax.conv_general_dilated, cpu.conv_general_dilated)
_DENSE: Any = {"kernel_init": nnx.initializers.xavier_uniform(), "promote_dtype": _in_input_dtype}
_NORM: Any = {"epsilon": 1e-5, "use_fast_variance": False, "promote_dtype": _in_input_dtype}

Linear = partial(_by_platform(nnx.Linear, cpu.FlatLinear), **_DENSE)
Conv: Any = partial(nnx.Conv, conv_general_dilated=conv_general_dilated, **_DENSE)
Conv3x3 = partial(Conv, kernel_size=(3, 3), padding=1)
LayerNorm = partial(_by_platform(nnx.LayerNorm, cpu.FlatLayerNorm), **_NORM)
GroupNorm = partial(_by_platform(nnx.GroupNorm, cpu.SpaceFirstGroupNorm), **_NORM)
