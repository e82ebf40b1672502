"""Which records form step N's batch, and its shape: a pure function of the seed and N.

A row of a batch is one image with up to `stories x queries` of its queries; a scene with more
fills several rows. Rows of one shape are batched together, and every query is used equally often.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_pipelines.batching.batch import Shape
from data_pipelines.batching.directions import flip_scene, names_a_side
from data_pipelines.batching.geometry import canvas_for
from data_pipelines.batching.layout import Layout, choose_layout
from data_pipelines.batching.tokenization import TextEncoder
from data_pipelines.records.scenes import Scene, Story

TOKEN_STEP = 8  # lengths are multiples of this


class BatchRow(NamedTuple):
    number: int  # the scene's place in its split
    scene: Scene  # with only this row's stories and queries


class Sampler:
    def __init__(
        self,
        scenes: Sequence[Scene],
        encoder: TextEncoder,
        config: ConfigDict,
        batch_size: int,
        seed: int | None,
        devices: int = 1,
    ) -> None:
        """`batch_size` counts queries. With no seed, nothing is shuffled."""
        self._scenes, self.seed = scenes, seed
        numbers = [number for number, scene in enumerate(scenes) if scene.stories]
        scenes = [scenes[number] for number in numbers]
        counts = [[len(story.queries) for story in scene.stories] for scene in scenes]
        self.layout = layout = choose_layout(counts, config, batch_size, devices)

        lengths = _bucket_lengths(_token_lengths(scenes, encoder))
        rows: dict[Shape, list[tuple[int, int]]] = {}
        for number, scene, room, its_counts in zip(numbers, scenes, lengths, counts, strict=True):
            canvas = canvas_for(scene.size, config)
            shape = Shape(canvas, layout.stories, layout.queries, *room.tolist())
            rows.setdefault(shape, []).extend((number, n) for n in range(layout.rows(its_counts)))
        self._rows = {shape: np.array(found) for shape, found in rows.items()}

        self._steps_a_plan = sum(-(-len(found) // layout.images) for found in rows.values())
        self.steps_per_epoch = -(-self._steps_a_plan // layout.epochs)
        self.queries_per_step = layout.epochs * sum(map(sum, counts)) / self._steps_a_plan
        self._plan = lru_cache(2)(self._make_plan)

    @property
    def shapes(self) -> list[Shape]:
        return list(self._rows)

    def batch(self, step: int) -> tuple[Shape, list[BatchRow]]:
        """Steps count from 0. The last batch of a shape may have fewer rows than the others."""
        plan, place = divmod(step, self._steps_a_plan)
        shape, rows = self._plan(plan)[place]
        return shape, [self._row(plan, number, row) for number, row in rows.tolist()]

    def _make_plan(self, plan: int) -> list[tuple[Shape, np.ndarray]]:
        rng, images = self._rng(0, plan), self.layout.images
        batches = []
        for shape, rows in self._rows.items():
            rows = rng.permutation(rows) if rng else rows
            batches += [(shape, rows[at : at + images]) for at in range(0, len(rows), images)]
        return _shuffled(batches, rng)

    def _row(self, plan: int, number: int, row: int) -> BatchRow:
        scene, stories = self._scenes[number], self.layout.stories
        parts = _story_parts(scene.stories, self.layout, self._rng(1, plan, number))
        return BatchRow(number, replace(scene, stories=parts[row * stories :][:stories]))

    def _rng(self, *purpose: int) -> np.random.Generator | None:
        return None if self.seed is None else np.random.default_rng([self.seed, *purpose])


def _story_parts(
    stories: Iterable[Story], layout: Layout, rng: np.random.Generator | None
) -> tuple[Story, ...]:
    """The stories, each repeated as often as it takes to hold its queries."""
    parts = []
    for story in stories:
        queries = _shuffled(story.queries, rng) * layout.epochs
        parts += [Story(story.text, part) for part in batched(queries, layout.queries)]
    return tuple(_shuffled(parts, rng))


def _shuffled(items: Sequence, rng: np.random.Generator | None) -> list:
    return [items[i] for i in rng.permutation(len(items))] if rng else list(items)


def padded_lengths(stories: Iterable[Story], encoder: TextEncoder) -> tuple[int, int]:
    """Room for the longest of the stories, and for the longest of their queries."""
    encoded = [encoder(story) for story in stories]
    story_tokens = max(len(ids) for ids, _ in encoded)
    query_tokens = max(len(query.ids) for _, queries in encoded for query in queries)
    return _round_up(story_tokens), _round_up(query_tokens)


def _round_up(tokens: int) -> int:
    return math.ceil(tokens / TOKEN_STEP) * TOKEN_STEP


def _token_lengths(scenes: Sequence[Scene], encoder: TextEncoder) -> np.ndarray:
    """[scenes, 2]: room for each scene's stories and queries, mirrored or not."""
    mirrored = (flip_scene(scene).stories if names_a_side(scene) else () for scene in scenes)
    both = ((*scene.stories, *more) for scene, more in zip(scenes, mirrored, strict=True))
    return np.array([padded_lengths(stories, encoder) for stories in both])


def _bucket_lengths(lengths: np.ndarray) -> np.ndarray:
    """At most two sizes, since each is compiled: the usual one, and one for the longest texts."""
    longest = lengths.max(0)
    usual = np.quantile(lengths, 0.9, axis=0, method="higher")
    if (longest <= 1.25 * usual).all():
        usual = longest
    return np.where((lengths <= usual).all(1, keepdims=True), usual, longest)
