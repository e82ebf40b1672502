"""SigLIP (Zhai et al., 2023): embeds pictures and phrases in one space.

The towers compute in the precision of their kernels, and the heads in float32.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from skvg_jax.layers.attention import MASKED, Attention
from skvg_jax.layers.linear import LayerNorm, Linear, unit
from skvg_jax.layers.transformer import FeedForward, LayerSpec, TransformerLayer


@dataclass(frozen=True)
class SiglipSpec:
    layer: LayerSpec
    depth: int
    image_size: int
    patch_size: int
    vocabulary: int
    tokens: int


class Tower(nnx.Module):
    def __init__(self, spec: SiglipSpec, length: int, *, rngs: nnx.Rngs) -> None:
        self.positions = nnx.Param(jnp.zeros((length, spec.layer.width)))
        self.layers = nnx.List(TransformerLayer(spec.layer, rngs=rngs) for _ in range(spec.depth))
        self.last_norm = LayerNorm(spec.layer.width, epsilon=spec.layer.epsilon, rngs=rngs)

    def __call__(self, x: Float[Array, "batch length width"]) -> Float[Array, "batch length width"]:
        x = (x + self.positions[...]).astype(self.layers[0].mlp.up.kernel.dtype)
        for layer in self.layers:
            x = layer(x)
        return self.last_norm(x)


class Siglip(nnx.Module):
    def __init__(self, spec: SiglipSpec, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        layer, width = spec.layer, spec.layer.width
        self.patches = nnx.Conv(3, width, (spec.patch_size,) * 2, spec.patch_size, rngs=rngs)
        self.vision = Tower(spec, (spec.image_size // spec.patch_size) ** 2, rngs=rngs)
        self.probe = nnx.Param(jnp.zeros((1, 1, width)))
        self.pooling = Attention(width, layer.heads, rngs=rngs)
        self.pooling_norm = LayerNorm(width, epsilon=layer.epsilon, rngs=rngs)
        self.pooling_mlp = FeedForward(width, layer.hidden, layer.activation, rngs=rngs)
        self.words = nnx.Embed(spec.vocabulary, width, rngs=rngs)
        self.text = Tower(spec, spec.tokens, rngs=rngs)
        self.text_head = Linear(width, width, rngs=rngs)

    def encode_image(
        self, pixels: Float[Array, "batch size size 3"], regions: Bool[Array, "batch parts patches"]
    ) -> Float[Array, "batch parts width"]:
        """An embedding for each region. One that holds every patch gives SigLIP's own."""
        batch, parts, _ = regions.shape
        patches = self.vision(self.patches(pixels).reshape(batch, -1, self.spec.layer.width))
        probes = jnp.tile(self.probe[...], (batch, parts, 1)).astype(patches.dtype)
        bias = jnp.where(regions, 0, MASKED)[:, None]
        x = self.pooling(probes, patches, patches, bias=bias).astype(jnp.float32)
        return unit(x + self.pooling_mlp(self.pooling_norm(x)))

    def encode_text(self, ids: Int[Array, "phrases tokens"]) -> Float[Array, "phrases width"]:
        """Padding is not masked, and the last token is read, as in SigLIP's training."""
        return unit(self.text_head(self.text(self.words(ids))[:, -1].astype(jnp.float32)))
