"""The joint assignment of characters to boxes, by a beam search that is exact for a small cast."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logsumexp

from skvg_jax.models.cast.factors import Factor
from skvg_jax.models.cast.hypotheses import Hypothesis
from skvg_jax.models.cast.priors import Weights
from skvg_jax.models.reader.reading import Character

_BEAM = 1000


@dataclass(frozen=True)
class Assignments:
    """Under one hypothesis. A choice is a candidate's index, or one past the last for absence."""

    hypothesis: Hypothesis
    choices: Int[np.ndarray, "assignments characters"]
    scores: Float[np.ndarray, " assignments"]  # log-odds against any other, of any hypothesis

    @cached_property
    def by_choice(self) -> Float[np.ndarray, " choices"]:
        """The total score of each choice of the character that is meant, which is the last."""
        options = len(self.hypothesis.candidates) + 1
        return logsumexp(self.scores.reshape(-1, options), 0)

    def best_with(self, choice: int) -> dict[Character, int]:
        """The likeliest assignment in which the character that is meant makes this choice."""
        best = np.where(self.choices[:, -1] == choice, self.scores, -np.inf).argmax()
        return dict(zip(self.hypothesis.pools, self.choices[best].tolist(), strict=True))


def score(factor: Factor, weights: Weights) -> Float[np.ndarray, "..."]:
    return sum((weights[name] * table for name, table in factor.tables.items()), np.zeros(()))


def assign(hypothesis: Hypothesis, weights: Weights) -> Assignments:
    """Every choice of the last character is kept, whatever its score."""
    place = {character: i for i, character in enumerate(hypothesis.pools)}
    tables: list[dict[tuple[int, ...], np.ndarray]] = [{} for _ in place]
    for factor in (factor for factor in hypothesis.factors if factor.tables):
        axes = [place[character] for character in factor.characters]
        table, key = score(factor, weights).transpose(np.argsort(axes)), tuple(sorted(axes))
        tables[key[-1]][key[:-1]] = tables[key[-1]].get(key[:-1], 0) + table

    choices = np.zeros((1, 0), int)
    scores = np.array([sum(weights[name] * value for name, value in hypothesis.features.items())])
    for pool, complete in zip(hypothesis.pools.values(), tables, strict=True):
        if len(scores) > _BEAM:
            best = np.argpartition(-scores, _BEAM)[:_BEAM]
            choices, scores = choices[best], scores[best]
        options = np.arange(len(pool) + 1)
        grown = scores[:, None] + 0 * options
        for earlier, table in complete.items():
            grown = grown + table[tuple(choices[:, earlier].T)]
        choices = np.column_stack([choices.repeat(len(options), 0), np.tile(options, len(scores))])
        scores = grown.ravel()
    return Assignments(hypothesis, choices, scores)
