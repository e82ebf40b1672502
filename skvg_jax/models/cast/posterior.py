"""The probability of each box for one query. `fit.py` differentiates this same function."""

from typing import Any, NamedTuple

from jaxtyping import Float

from skvg_jax.models.cast.weights import column

Array = Any  # NumPy's when answering, JAX's when fitting


class Problem(NamedTuple):
    """A query's features. The last of the choices is "none of these boxes"."""

    meanings: Float[Array, "people+1 features"]  # whom the query means; the last is nobody
    unknown: Float[Array, "choices features"]  # where the target is, if nobody in the story
    seen: Float[Array, "choices features"]  # the fit to the query's own visual clues


def posterior(
    weights: Float[Array, " features"], problem: Problem, marginals: Float[Array, "people choices"]
) -> Float[Array, "people+1 choices"]:
    """The joint probability that the query means a person and that they are in a box."""
    xp = weights.__array_namespace__()
    fit = (problem.seen @ weights).clip(-20, 20)
    with_story = xp.exp(fit * weights[column("query/clues with story")])
    alone = xp.exp(fit * weights[column("query/clues alone")])
    where = xp.concat([marginals * with_story, (_softmax(problem.unknown @ weights) * alone)[None]])
    joint = _softmax(problem.meanings @ weights)[:, None] * where + 1e-20
    return joint / joint.sum()


def _softmax(logits: Float[Array, " options"]) -> Float[Array, " options"]:
    odds = logits.__array_namespace__().exp(logits - logits.max())
    return odds / odds.sum()
