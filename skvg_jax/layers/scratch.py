"""Starting weights with which a small Transformer learns to read in minutes, not hours.

From random weights, tying a name to the colour beside it needs several layers to change together,
and no one of them has a gradient until the others do. These weights start with the parts in place.
"""

from collections.abc import Sequence
from itertools import cycle, islice

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from skvg_jax.layers.bert import Bert
from skvg_jax.layers.transformer import TransformerLayer


def start_as_reader(model: nnx.Module, offsets: Sequence[float] = (0,)) -> None:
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
