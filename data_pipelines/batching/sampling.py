"""Which records form step N's batch, and its shape: a pure function of the seed and N.

A row of a batch is one image with up to `stories x queries` of its queries; a scene with more
fills several rows. Rows of one shape are batched together, and an epoch holds each query once.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import median_high
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_pipelines.batching.batch import Shape
from data_pipelines.batching.directions import flip_scene, names_a_side
from data_pipelines.batching.geometry import canvas_for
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
    ) -> None:
        """`batch_size` counts queries. With no seed, nothing is shuffled."""
        self._scenes, self.seed = scenes, seed
        numbers = [number for number, scene in enumerate(scenes) if scene.stories]
        scenes = [scenes[number] for number in numbers]
        # Slots that the typical scene cannot fill would be wasted work.
        counts = [len(story.queries) for scene in scenes for story in scene.stories]
        self.queries = min(config.queries_per_story, median_high(counts))
        parts = [sum(-(-len(s.queries) // self.queries) for s in scene.stories) for scene in scenes]
        self.stories = min(config.stories_per_scene, median_high(parts))

        lengths = _bucket_lengths(_token_lengths(scenes, encoder))
        rows: dict[Shape, list[tuple[int, int]]] = {}
        for number, scene, room, its_parts in zip(numbers, scenes, lengths, parts, strict=True):
            canvas = canvas_for(scene.size, config)
            shape = Shape(canvas, self.stories, self.queries, *room.tolist())
            count = -(-its_parts // self.stories)
            rows.setdefault(shape, []).extend((number, row) for row in range(count))
        self._rows = {shape: np.array(found) for shape, found in rows.items()}

        self.total_queries = sum(counts)
        queries_a_row = self.total_queries / sum(map(len, rows.values()))
        self.images = max(1, round(batch_size / queries_a_row))
        self.steps_per_epoch = sum(-(-len(found) // self.images) for found in rows.values())
        self._epoch = lru_cache(2)(self._plan_epoch)

    @property
    def shapes(self) -> list[Shape]:
        return list(self._rows)

    def batch(self, step: int) -> tuple[Shape, list[BatchRow]]:
        """Steps count from 0. The last batch of a shape may have fewer than `images` rows."""
        epoch, place = divmod(step, self.steps_per_epoch)
        shape, rows = self._epoch(epoch)[place]
        return shape, [self._row(epoch, number, row) for number, row in rows.tolist()]

    def _plan_epoch(self, epoch: int) -> list[tuple[Shape, np.ndarray]]:
        rng = self._rng(0, epoch)
        batches = []
        for shape, rows in self._rows.items():
            rows = rng.permutation(rows) if rng else rows
            starts = range(0, len(rows), self.images)
            batches += [(shape, rows[start : start + self.images]) for start in starts]
        return _shuffled(batches, rng)

    def _row(self, epoch: int, number: int, row: int) -> BatchRow:
        scene = self._scenes[number]
        parts = story_parts(scene.stories, self.queries, self._rng(1, epoch, number))
        return BatchRow(number, replace(scene, stories=parts[row * self.stories :][: self.stories]))

    def _rng(self, *purpose: int) -> np.random.Generator | None:
        return None if self.seed is None else np.random.default_rng([self.seed, *purpose])


def story_parts(
    stories: Iterable[Story], most_queries: int, rng: np.random.Generator | None = None
) -> tuple[Story, ...]:
    """The stories, each repeated as often as it takes to hold its queries."""
    parts = []
    for story in stories:
        queries = tuple(_shuffled(story.queries, rng))
        starts = range(0, len(queries), most_queries)
        parts += [Story(story.text, queries[start : start + most_queries]) for start in starts]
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
