"""A frozen RoBERTa with low-rank adapters, a tagger, and heads over the tagged spans."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from data_pipelines.corpus.labels import CATEGORIES, COUNTS, KINDS
from skvg_jax.core.parameters import InitRngs
from skvg_jax.layers.bert import Bert, BertSpec
from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import LayerNorm, Linear
from skvg_jax.layers.transformer import gelu
from skvg_jax.models.reader.passage import Spans
from skvg_jax.weights import bert
from skvg_jax.weights.snapshots import config_of, restore

OUTSIDE, BEGIN, INSIDE = range(3)
TRAINED = r"^heads/|/lora_"  # the names of all that is not RoBERTa's own

_RANK = 16
_WIDTH, _PAIR_WIDTH = 384, 96
_GAPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)  # in tokens
_RENAMES = [(r"^encoder/", ""), *bert.RENAMES, (r"^(?!qa_outputs)", "roberta/")]


class Tokens(NamedTuple):
    tags: Float[Array, "batch tokens 2 3"]  # of mentions and of clues
    features: Float[Array, "batch tokens width"]
    words: Float[Array, "batch tokens width"]  # a low layer's states, which still spell the word
    answers: Float[Array, "batch tokens 2"]  # SQuAD's logits for a first and a last token


class Judgements(NamedTuple):
    """Logits. Where a span is chosen among others, choosing none has the logit 0."""

    category: Float[Array, "batch spans categories"]
    present: Float[Array, "batch spans"]
    plural: Float[Array, "batch spans"]
    is_target: Float[Array, "batch spans"]  # a query's mention stands for what is asked for
    whom: Float[Array, "batch spans"]  # the query means this mention of the story
    kinds: Float[Array, "batch spans kinds"]
    number: Float[Array, "batch counts"]
    same: Float[Array, "batch spans spans"]  # a mention and an earlier one are of one character
    subject: Float[Array, "batch spans spans"]  # a clue is about a mention
    anchor: Float[Array, "batch spans spans"]  # a clue's anchor, or a thing's holder


class Squad(nnx.Module):
    def __init__(self, spec: BertSpec, *, rngs: nnx.Rngs) -> None:
        self.encoder = Bert(spec, rngs=rngs)
        self.qa_outputs = Linear(spec.width, 2, rngs=rngs)


class Adapted(nnx.Module):
    """`nnx.LoRA`, but in the precision of its input."""

    def __init__(self, base: nnx.Linear, *, rngs: nnx.Rngs) -> None:
        zeros = nnx.initializers.zeros
        self.base = base
        self.lora_a = Linear(base.in_features, _RANK, use_bias=False, rngs=rngs)
        self.lora_b = Linear(_RANK, base.out_features, use_bias=False, kernel_init=zeros, rngs=rngs)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return self.base(x) + self.lora_b(self.lora_a(x))

    def merged(self) -> nnx.Linear:
        """The same map as one layer, which is quicker once training is over."""
        kernel, change = self.base.kernel[...], self.lora_a.kernel[...] @ self.lora_b.kernel[...]
        self.base.kernel[...] = (kernel + change).astype(kernel.dtype)
        return self.base


class Heads(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        zeros = nnx.initializers.zeros
        self.norm = LayerNorm(2 * width, rngs=rngs)
        self.token = Linear(2 * width, _WIDTH, rngs=rngs)
        self.tags = Linear(_WIDTH, 6, kernel_init=zeros, rngs=rngs)
        self.span = Linear(3 * _WIDTH, _WIDTH, rngs=rngs)
        self.category = Linear(_WIDTH + width, len(CATEGORIES), kernel_init=zeros, rngs=rngs)
        self.kinds = Linear(_WIDTH + width, len(KINDS), kernel_init=zeros, rngs=rngs)
        self.flags = Linear(_WIDTH, 4, kernel_init=zeros, rngs=rngs)
        self.count = Linear(_WIDTH, len(COUNTS), kernel_init=zeros, rngs=rngs)
        self.sides = Linear(_WIDTH, 2 * 4 * _PAIR_WIDTH, rngs=rngs)
        self.gaps = nnx.Embed(2 * len(_GAPS) + 3, _PAIR_WIDTH, rngs=rngs)
        self.likeness = nnx.Embed(3, _PAIR_WIDTH, rngs=rngs)
        self.pairs = Linear(_PAIR_WIDTH, 3, rngs=rngs)

    def __call__(self, tokens: Tokens, spans: Spans, rngs: Rngs = None) -> Judgements:
        places = jnp.arange(tokens.features.shape[1])
        first, last = spans.first[..., None], spans.last[..., None]
        inside = ((first <= places) & (places <= last)) / (last - first + 1)
        ends = (jnp.take_along_axis(tokens.features, end, 1) for end in (first, last))
        x = gelu(self.span(jnp.concat([*ends, inside @ tokens.features], axis=-1)))
        x = dropout(x, 0.1, rngs)
        # Many labels are rare, and hang on one word: "third", "spaniel".
        words = dropout(inside @ tokens.words * jnp.sqrt(last - first + 1), 0.1, rngs)
        spelled = jnp.concat([x, words], axis=-1)

        present, plural, is_target, whom = jnp.unstack(self.flags(x), axis=-1)
        starts, stops = jnp.unstack(tokens.answers - tokens.answers[:, :1], axis=-1)
        squad = jnp.take_along_axis(starts, spans.first, 1) + jnp.take_along_axis(
            stops, spans.last, 1
        )
        return Judgements(
            self.category(spelled),
            present,
            plural,
            is_target,
            whom + squad / 2,
            self.kinds(spelled) - 4,  # few kinds apply
            self.count(tokens.features[:, 2]),  # at the "is" of "Who is"
            *jnp.unstack(self._pair_scores(x, spans), axis=-1),
        )

    def _pair_scores(
        self, x: Float[Array, "batch spans width"], spans: Spans
    ) -> Float[Array, "batch spans spans 3"]:
        """A dot product for each head, and a small network that also sees where the two stand."""
        rows, columns = jnp.unstack(self.sides(x).reshape(*x.shape[:2], 2, 4, -1), axis=2)
        dots = jnp.einsum("bihd,bjhd->bijh", rows[:, :, 1:], columns[:, :, 1:]) / _PAIR_WIDTH**0.5
        ahead = spans.first[:, None] - spans.last[:, :, None]
        behind = spans.first[:, :, None] - spans.last[:, None]
        size = (jnp.maximum(ahead, behind)[..., None] >= jnp.array(_GAPS)).sum(-1)
        gap = jnp.where(ahead > 0, size, -size) + len(_GAPS)
        across = spans.in_query[:, None] != spans.in_query[:, :, None]
        gap = jnp.where(across, 2 * len(_GAPS) + 1 + spans.in_query[:, None], gap)
        places = _looked_up(self.gaps, gap) + _looked_up(self.likeness, spans.likeness)
        return dots + self.pairs(jax.nn.relu(rows[:, :, None, 0] + columns[:, None, :, 0] + places))


class ReaderNetwork(nnx.Module):
    def __init__(self, squad: Squad, *, rngs: nnx.Rngs) -> None:
        """The lowest quarter of the layers stays as it is, which shortens the backward pass."""
        self.squad, self.heads = squad, Heads(squad.encoder.spec.width, rngs=rngs)
        layers = squad.encoder.layers
        for layer in itertools.islice(layers, len(layers) // 4, None):
            for name in ("query", "key", "value", "output"):
                setattr(layer.attention, name, Adapted(getattr(layer.attention, name), rngs=rngs))
            for name in ("up", "down"):
                setattr(layer.mlp, name, Adapted(getattr(layer.mlp, name), rngs=rngs))

    def __call__(
        self, ids: Int[Array, "batch tokens"], mask: Bool[Array, "batch tokens"], rngs: Rngs = None
    ) -> Tokens:
        encoder, heads = self.squad.encoder, self.heads
        # In a passage longer than RoBERTa's table, some neighbours share a position.
        room = encoder.spec.positions - encoder.spec.first_position
        positions = jnp.arange(ids.shape[1]) * room // mask.sum(1, keepdims=True).clip(min=room)
        x = encoder.embed(ids, positions.clip(max=room - 1))
        states = [x.astype(self.squad.qa_outputs.kernel.dtype)]
        for layer in encoder.layers:
            states.append(layer(states[-1], mask))
        # SQuAD's top layers keep little but the answer, so the heads also read a middle one.
        middle, top = states[len(states) * 2 // 3], states[-1]
        x = dropout(heads.norm(jnp.concat([middle, top], axis=-1)), 0.1, rngs)
        features = gelu(heads.token(x)).astype(jnp.float32)
        tags = heads.tags(features).reshape(*ids.shape, 2, 3)
        words = states[len(states) // 6].astype(jnp.float32)
        words = words.clip(-1.5, 1.5)  # a few of RoBERTa's channels dwarf the rest
        return Tokens(tags, features, words, self.squad.qa_outputs(top.astype(jnp.float32)))


def load_squad(source: str, dtype: DTypeLike = "float32") -> Squad:
    config = config_of(source, "roberta", "deepset/roberta-base-squad2")
    spec = replace(BertSpec.from_transformers(config), dropout=0.0)
    model = nnx.eval_shape(lambda: Squad(spec, rngs=InitRngs(0)))
    return restore(model, source, _RENAMES, r"\.pooler\.|position_ids$", dtype)


def _looked_up(table: nnx.Embed, indices: Int[Array, "..."]) -> Float[Array, "... width"]:
    """As a product, whose gradient is another product and not a slow scatter."""
    return jax.nn.one_hot(indices, table.num_embeddings) @ (10 * table.embedding[...])
