"""Fits Cast's weights to boxes alone: who is who is never labelled, and is summed out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float

from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models.cast.assignment import Assignments, assign
from skvg_jax.models.cast.hypotheses import Hypothesis
from skvg_jax.models.cast.posterior import posterior
from skvg_jax.models.cast.priors import PRIORS, Weights

_COLUMNS = {name: column for column, name in enumerate(PRIORS)}
_ROUNDS = 3
_SAMPLES = 10  # assignments that stand for each choice of the target
_FLOOR = 0.01  # keeps a misread story from dragging the weights after it


class Example(NamedTuple):
    hypotheses: Sequence[Hypothesis]
    box: Float[np.ndarray, "4"] | None  # as fractions of the photo; None if the target is absent

    def right(self) -> list[Bool[np.ndarray, " choices"]]:
        """For each hypothesis. Absence is right too where no candidate is."""
        pools = (hypothesis.candidates.boxes for hypothesis in self.hypotheses)
        hits = [iou_xyxy(b, np.zeros(4) if self.box is None else self.box) >= 0.5 for b in pools]
        return [np.append(hit, not any(map(np.any, hits))) for hit in hits]

    def is_answered(self, weights: Weights) -> bool:
        found = posterior(self.hypotheses, weights)
        if found.is_absent or self.box is None:
            return found.is_absent and self.box is None
        return bool(iou_xyxy(found.boxes[0], self.box) >= 0.5)


def fit_weights(examples: Sequence[Example], start: Weights, pull: float) -> Weights:
    """Each round searches with the weights so far, and refits them on what it found.

    `pull` draws them towards `start`, as the inverse of a variance.
    """
    prior, weights = np.array([start[name] for name in PRIORS]), dict(start)
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        tables = [_sampled(example, weights, rng) for example in examples]
        features, offsets, right = (np.concatenate(parts) for parts in zip(*tables, strict=True))
        sizes = [len(table[1]) for table in tables]
        result = scipy.optimize.minimize(
            _loss_and_gradient,
            np.array([weights[name] for name in PRIORS]),
            (prior, pull, features, offsets, right, sizes),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 60},
        )
        weights |= dict(zip(PRIORS, result.x.tolist(), strict=True))
    return weights


def _loss_and_gradient(
    weights: Float[np.ndarray, " features"],
    prior: Float[np.ndarray, " features"],
    pull: float,
    features: Float[np.ndarray, "assignments features"],
    offsets: Float[np.ndarray, " assignments"],
    right: Bool[np.ndarray, " assignments"],
    sizes: Sequence[int],
) -> tuple[float, Float[np.ndarray, " features"]]:
    starts = np.cumsum([0, *sizes[:-1]])
    scores = features @ weights.astype(np.float32) + offsets
    chances = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(sizes))
    chances /= np.add.reduceat(chances, starts).repeat(sizes)
    hit = np.add.reduceat(chances * right, starts)
    slopes = chances * (hit.repeat(sizes) - right) / (hit + _FLOOR).repeat(sizes)
    loss = -np.log(hit + _FLOOR).sum() + pull / 2 * np.square(weights - prior).sum()
    return loss, slopes.astype(np.float32) @ features + pull * (weights - prior)


def _sampled(
    example: Example, weights: Weights, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, offsets and rightness of assignments drawn for each choice of the target.

    The offsets are importance weights, so that under `weights` the draws sum to the whole beam.
    """
    searches = [assign(hypothesis, weights) for hypothesis in example.hypotheses]
    best = max(search.by_choice.max() for search in searches)
    parts = []
    for search, right in zip(searches, example.right(), strict=True):
        kept = np.flatnonzero((search.by_choice > best - 9) | right)
        scores = search.scores.reshape(-1, len(right))[:, kept]
        shares = np.exp(scores - search.by_choice[kept]).cumsum(0)
        points = (np.arange(_SAMPLES) + rng.random()) / _SAMPLES
        drawn = (shares[..., None] < points).sum(0).clip(max=len(scores) - 1)
        rows, counts = np.unique(drawn * len(right) + kept[:, None], return_counts=True)
        choice = rows % len(right)
        offsets = search.by_choice[choice] + np.log(counts / _SAMPLES) - search.scores[rows]
        parts.append((_features(search, rows), offsets, right[choice]))
    features, offsets, right = (np.concatenate(part) for part in zip(*parts, strict=True))
    return features, offsets, right


def _features(search: Assignments, rows: np.ndarray) -> Float[np.ndarray, "rows features"]:
    hypothesis, features = search.hypothesis, np.zeros((len(PRIORS), len(rows)), np.float32)
    choices = dict(zip(hypothesis.pools, search.choices[rows].T, strict=True))
    for name, value in hypothesis.features.items():
        features[_COLUMNS[name]] = value
    for factor in hypothesis.factors:
        index = tuple(choices[character] for character in factor.characters)
        for name, table in factor.tables.items():
            features[_COLUMNS[name]] += table[index]
    return features.T
