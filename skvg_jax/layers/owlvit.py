"""OWL-ViT (Minderer et al., 2022): an open-vocabulary detector whose two towers never meet.

Each patch predicts a box and an embedding, and a phrase's logit is a dot product with it. An
image is therefore encoded once, however many phrases are asked of it. The towers compute in the
precision of their kernels, and the heads in float32.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from skvg_jax.layers.attention import MASKED
from skvg_jax.layers.linear import Conv, LayerNorm, Linear, unit
from skvg_jax.layers.transformer import LayerSpec, TransformerLayer, gelu


@dataclass(frozen=True)
class TowerSpec:
    width: int
    depth: int
    heads: int
    hidden: int

    def layers(self, rngs: nnx.Rngs) -> nnx.List:
        spec = LayerSpec(self.width, self.heads, self.hidden, "quick_gelu", pre_norm=True)
        return nnx.List(TransformerLayer(spec, rngs=rngs) for _ in range(self.depth))


@dataclass(frozen=True)
class OwlVitSpec:
    vision: TowerSpec
    text: TowerSpec
    image_size: int
    patch_size: int
    vocabulary: int
    tokens: int


class PatchPredictions(NamedTuple):
    """The class head's scale is folded in, so logits are `embeddings @ phrase + offsets`."""

    boxes: Float[Array, "*batch patches 4"]  # centre and size, as fractions of the image
    embeddings: Float[Array, "*batch patches width"]
    offsets: Float[Array, "*batch patches"]


class VisionTower(nnx.Module):
    def __init__(self, spec: OwlVitSpec, *, rngs: nnx.Rngs) -> None:
        width, size = spec.vision.width, spec.patch_size
        normal = nnx.initializers.normal(0.02)
        self.patches = Conv(
            3, width, (size, size), size, padding="VALID", use_bias=False, rngs=rngs
        )
        self.class_token = nnx.Param(normal(rngs.params(), (width,)))
        patches = (spec.image_size // size) ** 2
        self.positions = nnx.Param(normal(rngs.params(), (1 + patches, width)))
        self.first_norm = LayerNorm(width, rngs=rngs)
        self.layers = spec.vision.layers(rngs)
        self.last_norm = LayerNorm(width, rngs=rngs)

    def __call__(
        self, pixels: Float[Array, "batch size size 3"]
    ) -> Float[Array, "batch 1+patches width"]:
        dtype, width = self.patches.kernel.dtype, self.patches.out_features
        x = self.patches(pixels.astype(dtype)).reshape(len(pixels), -1, width)
        class_token = jnp.broadcast_to(self.class_token[...], (len(x), 1, width))
        x = self.first_norm(jnp.concat([class_token, x], axis=1) + self.positions[...])
        x = x.astype(dtype)
        for layer in self.layers:
            x = layer(x)
        return self.last_norm(x.astype(jnp.float32))


class TextTower(nnx.Module):
    def __init__(self, spec: OwlVitSpec, *, rngs: nnx.Rngs) -> None:
        width, normal = spec.text.width, nnx.initializers.normal(0.02)
        self.words = nnx.Embed(spec.vocabulary, width, rngs=rngs)
        self.positions = nnx.Param(normal(rngs.params(), (spec.tokens, width)))
        self.layers = spec.text.layers(rngs)
        self.last_norm = LayerNorm(width, rngs=rngs)

    def __call__(self, ids: Int[Array, "phrases tokens"]) -> Float[Array, "phrases width"]:
        """Read at the end token, which has the highest id and sees none of the padding after it."""
        tokens = ids.shape[-1]
        dtype = self.layers[0].mlp.up.kernel.dtype
        x = (self.words(ids) + self.positions[...][:tokens]).astype(dtype)
        causal = jnp.where(jnp.tri(tokens, dtype=bool), 0.0, MASKED)
        for layer in self.layers:
            x = layer(x, bias=causal)
        return self.last_norm(x[jnp.arange(len(ids)), ids.argmax(-1)].astype(jnp.float32))


class OwlVit(nnx.Module):
    def __init__(self, spec: OwlVitSpec, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        width, shared = spec.vision.width, spec.text.width
        self.vision = VisionTower(spec, rngs=rngs)
        self.text = TextTower(spec, rngs=rngs)
        self.text_projection = Linear(shared, shared, use_bias=False, rngs=rngs)
        self.merge_norm = LayerNorm(width, rngs=rngs)
        self.class_projection = Linear(width, shared, rngs=rngs)
        self.logit_shift = Linear(width, 1, rngs=rngs)
        self.logit_scale = Linear(width, 1, rngs=rngs)
        self.box_head = nnx.List(Linear(width, size, rngs=rngs) for size in (width, width, 4))

    def encode_image(self, pixels: Float[Array, "batch size size 3"]) -> PatchPredictions:
        tokens = self.vision(pixels)
        x = self.merge_norm(tokens[:, 1:] * tokens[:, :1])
        first, second, last = self.box_head
        boxes = jax.nn.sigmoid(last(gelu(second(gelu(first(x))))) + self._box_bias())
        scale = jax.nn.elu(self.logit_scale(x)) + 1
        embeddings = unit(self.class_projection(x)) * scale
        return PatchPredictions(boxes, embeddings, (self.logit_shift(x) * scale)[..., 0])

    def encode_text(self, ids: Int[Array, "phrases tokens"]) -> Float[Array, "phrases width"]:
        return unit(self.text_projection(self.text(ids)))

    def _box_bias(self) -> Float[Array, "patches 4"]:
        """Each box starts out the size of a patch, centred on its patch's lower right corner."""
        side = self.spec.image_size // self.spec.patch_size
        x, y = jnp.meshgrid(*[jnp.arange(1, side + 1)] * 2)
        ones = jnp.ones_like(x)
        prior = jnp.stack([x, y, ones, ones], -1).reshape(-1, 4) / side
        return jnp.log(prior + 1e-4) - jnp.log1p(1e-4 - prior)
