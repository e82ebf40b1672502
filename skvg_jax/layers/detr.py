"""DETR's image side: a ResNet and a Transformer encoder."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from skvg_jax.layers.dropout import Rngs
from skvg_jax.layers.linear import Linear
from skvg_jax.layers.resnet import ResNet
from skvg_jax.layers.transformer import LayerSpec, TransformerLayer


class DetrEncoder(nnx.Module):
    def __init__(
        self,
        resnet_width: int,
        resnet_depths: Sequence[int],
        layer: LayerSpec,
        depth: int,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.resnet = ResNet(resnet_width, resnet_depths, rngs=rngs)
        self.projection = Linear(self.resnet.channels, layer.width, rngs=rngs)
        self.layers = nnx.List(TransformerLayer(layer, rngs=rngs) for _ in range(depth))

    def __call__(
        self,
        pixels: Float[Array, "images height width 3"],
        mask: Bool[Array, "images rows columns"],
        rngs: Rngs = None,
    ) -> Float[Array, "images rows*columns width"]:
        x = self.projection(self.resnet(pixels))
        x = x.reshape(len(x), -1, x.shape[-1])
        positions = _positions(mask, x.shape[-1]).reshape(x.shape)
        for layer in self.layers:
            x = layer(x, mask.reshape(len(x), -1), positions=positions, rngs=rngs)
        return x


def sinusoids(
    places: Float[Array, "..."], width: int, longest_period: float = 10000
) -> Float[Array, "... width"]:
    """Sines and cosines, interleaved, at geometrically spaced frequencies."""
    angles = places[..., None] * longest_period ** (-jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*places.shape, width)


def _positions(
    mask: Bool[Array, "images rows columns"], width: int
) -> Float[Array, "images rows columns width"]:
    """Relative to the picture, not to its canvas."""
    places = (mask.cumsum(axis) / (mask.sum(axis, keepdims=True) + 1e-6) for axis in (1, 2))
    return jnp.concatenate([sinusoids(2 * jnp.pi * place, width // 2) for place in places], -1)
