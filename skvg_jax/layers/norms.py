"""Normalisation with PyTorch's epsilon and float32 statistics."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        # With a leading axis of one, a CPU would sum the weights' gradients ten times as slowly.
        wide = x.astype(jnp.float32).reshape(-1, x.shape[-1])
        centred = wide - wide.mean(-1, keepdims=True)
        inverse_std = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        y = centred * inverse_std * self.scale[...] + self.bias[...]
        return y.astype(x.dtype).reshape(x.shape)


class GroupNorm(nnx.Module):
    def __init__(self, channels: int, groups: int, epsilon: float = 1e-5) -> None:
        self.scale = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.groups = groups
        self.epsilon = epsilon

    def __call__(
        self, x: Float[Array, "batch height width channels"]
    ) -> Float[Array, "batch height width channels"]:
        wide = x.astype(jnp.float32)
        centred = wide - self._group_mean(wide)
        inverse_std = jax.lax.rsqrt(self._group_mean(jnp.square(centred)) + self.epsilon)
        return (centred * (inverse_std * self.scale[...]) + self.bias[...]).astype(x.dtype)

    def _group_mean(
        self, x: Float[Array, "batch height width channels"]
    ) -> Float[Array, "batch 1 1 channels"]:
        # Averaging over space first keeps the large reduction contiguous in channels.
        groups = x.mean((1, 2)).reshape(len(x), 1, 1, self.groups, -1)
        means = jnp.broadcast_to(groups.mean(-1, keepdims=True), groups.shape)
        return means.reshape(len(x), 1, 1, -1)
