"""Teaching aids for models, or parts, with no pretrained weights. They are not the paper's.

From random weights, tying a name to the colour beside it needs several layers to change together,
and no one of them has a gradient until the others do. These weights start with the parts in place.
"""

from collections.abc import Sequence
from itertools import cycle, islice

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from skvg_jax.layers.bert import Bert
from skvg_jax.layers.dropout import Rngs
from skvg_jax.layers.transformer import TransformerLayer
from skvg_jax.models.kevili import KeViLI
from skvg_jax.models.levilm.glip import Glip
from skvg_jax.models.levilm.model import LeViLM


class AidedKeViLI(KeViLI):
    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        _start_as_reader(self)

    def encode_patches(self, pixels: Array, mask: Array, rngs: Rngs) -> Array:
        """An untrained ResNet's features are mostly one large constant."""
        features = super().encode_patches(pixels, mask, rngs)
        mean = features.mean(1, where=mask.reshape(len(mask), -1, 1), keepdims=True)
        return jax.nn.standardize(features - mean)

    def interact(self, x: Array, mask: Array, query: Array, rngs: Rngs) -> Array:
        """[REG] asks the patches with the query's words, not through them."""
        *layers, last = self.interaction
        for layer in layers:
            x = layer(x, mask, rngs=rngs)
        tokens = query.shape[-2]
        words = 0.7 * query.sum(-2, where=mask[..., 1 : 1 + tokens, None])
        asked = jnp.zeros_like(x).at[..., 0, :].set(words)
        patches = mask & (jnp.arange(mask.shape[-1]) > tokens)
        return last(x, patches, positions=asked, keep=1, rngs=rngs)[..., 0, :]


class AidedLeViLM(LeViLM):
    """Only its starting weights differ."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        _start_as_reader(self, offsets=(0, -3, 2.5, -2))
        _start_with_local_regions(self.glip)


AIDED = {KeViLI: AidedKeViLI, LeViLM: AidedLeViLM}  # chosen by `model.from_scratch`


def _start_as_reader(model: nnx.Module, offsets: Sequence[float] = (0,)) -> None:
    """The heads of BERT's first layer attend around these relative positions, in rotation."""
    modules = [module for _, module in nnx.iter_graph(model)]
    for module in modules:
        if isinstance(module, TransformerLayer):
            _copy_from_similar_tokens(module)
    for module in modules:
        if isinstance(module, Bert) and len(module.layers):
            _mix_neighbouring_words(module, offsets)


def _copy_from_similar_tokens(layer: TransformerLayer) -> None:
    identity = jnp.eye(layer.spec.width)
    for attention in layer.attentions:
        attention.query.kernel[...], attention.key.kernel[...] = 0.8 * identity, 0.8 * identity
        attention.value.kernel[...], attention.output.kernel[...] = identity, 0.5 * identity
    layer.mlp.down.kernel[...] *= 0


def _mix_neighbouring_words(bert: Bert, offsets: Sequence[float]) -> None:
    """Positions get one head's worth of channels, and the first layer attends by those alone."""
    spec = bert.spec
    depth = spec.width // spec.heads
    holds_words = jnp.arange(spec.width) >= depth
    frequencies = jnp.linspace(0.06, 0.5, depth // 2)
    angles = jnp.arange(spec.positions)[:, None] * frequencies
    waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
    bert.positions.embedding[...] = jnp.pad(0.14 * waves, [(0, 0), (0, spec.width - depth)])
    bert.words.embedding[...] *= holds_words

    def shift(distance: float) -> Float[Array, "width depth"]:
        cos, sin = (jnp.diag(wave(distance * frequencies)) for wave in (jnp.cos, jnp.sin))
        return 1.2 * jnp.eye(spec.width, depth) @ jnp.block([[cos, -sin], [sin, cos]])

    attention = bert.layers[0].attention
    attention.query.kernel[...] = jnp.hstack([shift(d) for d in islice(cycle(offsets), spec.heads)])
    attention.key.kernel[...] = jnp.tile(shift(0), spec.heads)
    attention.output.kernel[...] = jnp.diag(2.0 * holds_words)


def _start_with_local_regions(glip: Glip) -> None:
    """A region starts as its own cell's features, which random 3x3 kernels would drown."""
    for conv in (*glip.fpn.outputs, *(layer.dyconv.same.conv for layer in glip.tower)):
        conv.kernel[...] = jnp.zeros_like(conv.kernel[...]).at[1, 1].set(jnp.eye(len(conv.bias)))
    for lateral in glip.fpn.laterals[1:]:
        lateral.kernel[...] *= 0.1
    for layer in glip.tower:
        layer.dyconv.coarser.norm.scale[...] *= 0.1
        # Each head then copies the channels that hold what lay on a token's other side.
        value = layer.text_layer.attention.value.kernel
        value[...] = jnp.roll(value[...], -len(value[...]) // layer.text_layer.spec.heads, 1)
        layer.fusion.image_gate[...] *= 0.1
        layer.fusion.text_gate[...] *= 0.1
    glip.heads.log_temperature[...] -= 2  # unit-length text gives faint logits
