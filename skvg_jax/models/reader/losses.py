"""The reader's losses, and how often each head is right when it is given the marked spans."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from optax import sigmoid_binary_cross_entropy as binary_loss
from optax import softmax_cross_entropy_with_integer_labels as class_loss

from data_pipelines.corpus.labels import PEOPLE
from skvg_jax.layers.attention import MASKED
from skvg_jax.models.reader.examples import UNKNOWN, Example
from skvg_jax.models.reader.network import Judgements, Tokens
from skvg_jax.models.reader.passage import OTHER, QUERY

_QUERY_WEIGHT = 3  # a story comes again with each of its queries, and a query only once


class Term(NamedTuple):
    loss: Float[Array, "..."]
    right: Bool[Array, "..."]
    weight: Float[Array, "..."]  # 0 where the term does not apply

    def totals(self) -> Float[Array, "3"]:
        return jnp.stack([(x * self.weight).sum() for x in (self.loss, self.right, 1.0)])


def terms(tokens: Tokens, out: Judgements, example: Example) -> dict[str, Term]:
    spans = example.spans
    weight = jnp.where(spans.in_query, _QUERY_WEIGHT, 1.0)
    mention, clue = weight * spans.is_mention, weight * spans.is_clue
    token = jnp.where(example.parts == QUERY, _QUERY_WEIGHT, 1.0) * (example.parts != OTHER)
    is_thing = example.category >= len(PEOPLE)
    told = spans.is_mention & ~spans.in_query
    real = example.mask[:, 0] * 1.0
    kinds = _yes_or_no(out.kinds, example.kinds, clue)
    same = example.same & (spans.in_query[:, None] == spans.in_query[:, :, None])
    beside = spans.is_mention[:, None] & (spans.in_query[:, None] == spans.in_query[:, :, None])
    whom = _choice(out.whom[:, None], example.whom[:, None], same, told[:, None], real[:, None])
    return {
        "tags": _one_of(tokens.tags, example.tags, token[..., None].repeat(2, -1)),
        "people": _one_of(out.category, example.category, mention * ~is_thing),
        "things": _one_of(out.category, example.category, mention * is_thing),
        "present": _yes_or_no(out.present, example.present, mention * (example.present != UNKNOWN)),
        "plural": _yes_or_no(out.plural, example.plural, mention),
        "is_target": _yes_or_no(out.is_target, example.is_target, mention * spans.in_query),
        "count": _one_of(out.number, example.number, real),
        "kinds": Term(kinds.loss.sum(-1), kinds.right.all(-1), clue),
        "same": _antecedent(out.same, example.same, mention),
        "subject": _choice(out.subject, example.subject, same, beside, clue),
        "anchor": _choice(out.anchor, example.anchor, same, beside, clue + mention * is_thing),
        "whom": whom._replace(weight=whom.weight * told.any(-1, keepdims=True)),
    }


def _one_of(logits: Float[Array, "... classes"], labels: Array, weight: Array) -> Term:
    return Term(class_loss(logits, labels), logits.argmax(-1) == labels, weight)


def _yes_or_no(logits: Float[Array, "..."], labels: Array, weight: Array) -> Term:
    return Term(binary_loss(logits, labels > 0), (logits > 0) == (labels > 0), weight)


def _antecedent(
    scores: Float[Array, "batch spans spans"], same: Bool[Array, "batch spans spans"], weight: Array
) -> Term:
    """Any earlier mention of the character will do, or none for its first."""
    earlier = jnp.tri(scores.shape[-1], k=-1, dtype=bool)
    logits, right = _with_none(jnp.where(earlier, scores, MASKED), same & earlier)
    loss = jax.nn.logsumexp(logits, -1) - jax.nn.logsumexp(jnp.where(right, logits, MASKED), -1)
    each_pair = (binary_loss(scores, same) * earlier).sum(-1) / earlier.sum(-1).clip(min=1)
    return Term(loss + each_pair, _best_is(right, logits), weight)


def _choice(
    scores: Float[Array, "batch rows spans"],
    right: Bool[Array, "batch rows spans"],
    same: Bool[Array, "batch spans spans"],
    offered: Bool[Array, "batch rows spans"],
    weight: Array,
) -> Term:
    """Among characters, whose odds are the sum of their mentions'. Several may be right."""
    is_first = offered & ~jnp.tril(same, -1).any(-1)[:, None]
    pooled = jnp.log(jnp.exp(scores.clip(-40, 40)) @ same.mT.astype(float) + 1e-20)
    each = (binary_loss(pooled, right) * is_first).sum(-1)
    logits, right = _with_none(jnp.where(is_first, pooled, MASKED), right & is_first)
    loss = -(jax.nn.log_softmax(logits) * right).sum(-1) / right.sum(-1)
    return Term(loss + 0.3 * each, _best_is(right, logits), weight)


def _with_none(logits: Array, right: Array) -> tuple[Array, Array]:
    none = ~right.any(-1, keepdims=True)
    return jnp.concat([logits, jnp.zeros(none.shape)], axis=-1), jnp.concat([right, none], axis=-1)


def _best_is(right: Array, logits: Array) -> Array:
    return jnp.take_along_axis(right, logits.argmax(-1, keepdims=True), -1)[..., 0]
