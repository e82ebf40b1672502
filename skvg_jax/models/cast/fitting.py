"""Fits Cast's weights to boxes alone: who is who is never labelled, and is summed out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float, Int

from data_pipelines.linguistics.references import find_reference
from data_pipelines.records.scenes import Scene, Story
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models.cast.casting import ABSENT, BEAM, CHOICES, Casting
from skvg_jax.models.cast.method import Cast
from skvg_jax.models.cast.posterior import Array, Problem, posterior
from skvg_jax.models.cast.view import View
from skvg_jax.models.cast.weights import PRIORS, Weights, column

PRIOR = np.array(list(PRIORS.values()), np.float32)
_PULL = 3.0  # towards the priors: the inverse of their variance
_DECOY_WEIGHT = 0.2
_MOST_PEOPLE = 8  # stories with more are left out, to keep the padding small


class Example(NamedTuple):
    """One query, padded to fixed shapes."""

    problem: Problem
    assignments: Float[Array, "beam features"]
    real: Bool[Array, " beam"]
    choices: Int[Array, "beam people"]
    right: Bool[Array, " choices"]
    weight: Float[Array, ""]


def examples_of(cast: Cast, view: View, scene: Scene) -> list[Example]:
    examples = []
    for story in scene.stories:
        assert story.analysis is not None
        casting = cast.cast(view, story.analysis)
        if len(casting.reading.people) > _MOST_PEOPLE:
            continue
        for query, analysis in zip(story.queries, story.analysis.queries, strict=True):
            if reference := find_reference(analysis.parse):
                search = cast.search(view, casting, reference)
                boxes = search.candidates.boxes * np.tile(scene.size, 2)
                right = iou_xyxy(boxes, np.array(query.box)) >= 0.5
                examples.append(_padded(search.problem, casting, np.append(right, not right.any())))
    return examples


def decoys_of(cast: Cast, view: View, other: Scene) -> list[Example]:
    """Another photo's story, which teaches the scores to fall when a story does not fit."""
    story = other.stories[0]
    assert story.analysis is not None
    analysis = replace(story.analysis, queries=story.analysis.queries[-2:])
    stray = replace(other, stories=(Story(story.text, story.queries[-2:], analysis),))
    nowhere = np.arange(CHOICES) == ABSENT
    return [
        example._replace(right=nowhere, weight=np.float32(_DECOY_WEIGHT))
        for example in examples_of(cast, view, stray)
    ]


def fit_weights(examples: Sequence[Example]) -> Weights:
    batch = jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *examples)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _loss_and_gradient(weights.astype(np.float32), batch)
        return float(loss), np.asarray(gradient, float)

    options = {"maxiter": 60, "ftol": 1e-5}
    result = scipy.optimize.minimize(objective, PRIOR, jac=True, method="L-BFGS-B", options=options)
    return result.x.astype(np.float32)


def hits(weights: Weights, examples: Sequence[Example]) -> list[bool]:
    """Whether each example's best box is right."""
    return [bool(e.right[np.argmax(probabilities(weights, e)[:ABSENT])]) for e in examples]


@jax.jit
def probabilities(weights: Float[Array, " features"], example: Example) -> Float[Array, " choices"]:
    chances = jax.nn.softmax(example.assignments @ weights, where=example.real)
    marginals = jnp.einsum("a,apc->pc", chances, jax.nn.one_hot(example.choices, CHOICES))
    return posterior(weights, example.problem, marginals).sum(0)


@jax.jit
@jax.value_and_grad
def _loss_and_gradient(weights: Float[Array, " features"], batch: Example) -> Float[Array, ""]:
    right = (jax.vmap(probabilities, (None, 0))(weights, batch) * batch.right).sum(-1)
    # The floor keeps a misread story from dragging the weights after it.
    return -jnp.log(right + 0.01) @ batch.weight + _PULL / 2 * jnp.square(weights - PRIOR).sum()


def _padded(problem: Problem, casting: Casting, right: np.ndarray) -> Example:
    people = len(problem.meanings) - 1  # none, if the query asks for a thing
    filler = np.zeros((_MOST_PEOPLE - people, len(PRIORS)), np.float32)
    filler[:, column("query/excluded")] = -100
    meanings = np.concatenate([problem.meanings[:-1], filler, problem.meanings[-1:]])
    spare = BEAM - len(casting.choices)
    choices = np.pad(casting.choices[:, :people], [(0, spare), (0, len(filler))]).astype(np.int8)
    assignments = np.pad(casting.features, [(0, spare), (0, 0)])
    real = np.arange(BEAM) < len(casting.choices)
    return Example(
        problem._replace(meanings=meanings), assignments, real, choices, right, np.float32(1)
    )
