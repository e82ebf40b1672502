"""DETR (Carion et al., 2020). KeViLI uses its encoder, and Cast the whole detector."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from skvg_jax.layers.dropout import Rngs
from skvg_jax.layers.linear import LayerNorm, Linear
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


class Detr(nnx.Module):
    def __init__(
        self, layer: LayerSpec, depth: int, queries: int, classes: int, *, rngs: nnx.Rngs
    ) -> None:
        width = layer.width
        self.encoder = DetrEncoder(64, (3, 4, 6, 3), layer, depth, rngs=rngs)
        self.queries = nnx.Param(jax.random.normal(rngs.params(), (queries, width)))
        self.decoder = nnx.List(
            TransformerLayer(layer, cross=True, rngs=rngs) for _ in range(depth)
        )
        self.last_norm = LayerNorm(width, rngs=rngs)
        self.class_head = Linear(width, classes + 1, rngs=rngs)
        self.box_head = nnx.List(Linear(width, size, rngs=rngs) for size in (width, width, 4))

    def __call__(
        self,
        pixels: Float[Array, "images height width 3"],
        mask: Bool[Array, "images rows columns"],
    ) -> tuple[Float[Array, "images queries classes+1"], Float[Array, "images queries 4"]]:
        """Logits, the last for "no object", and centre-size boxes as fractions of the picture."""
        memory = self.encoder(pixels.astype(self.class_head.kernel.dtype), mask)
        places = _positions(mask, memory.shape[-1]).reshape(memory.shape)
        x = jnp.zeros((len(memory), *self.queries.shape), memory.dtype)
        for layer in self.decoder:
            x = layer(
                x,
                positions=self.queries[...],
                memory=memory,
                memory_mask=mask.reshape(len(x), -1),
                memory_positions=places,
            )
        x = self.last_norm(x.astype(jnp.float32))
        first, second, last = self.box_head
        return self.class_head(x), jax.nn.sigmoid(last(jax.nn.relu(second(jax.nn.relu(first(x))))))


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
