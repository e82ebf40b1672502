"""SK-VG-shaped work for both sides of the comparison."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.batching.batch import Batch, Shape, empty_batch

STORY_TOKENS, QUERY_TOKENS, TEMPLATE_TOKENS = 75, 8, 7


class Work(NamedTuple):
    model: str  # kevili or levilm
    training: bool
    images: int
    shape: Shape
    picture: tuple[int, int]  # height and width, within the canvas
    parts: int = 1  # batches whose gradients make one update
    steps: int = 0  # batches of an epoch that is read from files; with 0, one batch is in memory

    @property
    def queries(self) -> int:
        """Of one call."""
        return max(self.steps, 1) * self.images * self.shape.stories * self.shape.queries


class Program(NamedTuple):
    """One side, set up for some work."""

    call: Callable[[bool], Any]  # told whether to update; may return before its result is ready
    wait: Callable[[Any], object]
    device_bytes: Callable[[], int | None]  # an accelerator's peak
    profiler: Callable[[Path], AbstractContextManager]
    rest: Callable[[], object] = lambda: None  # frees memory while others are timed
    ideal_seconds: Callable[[], float] = lambda: math.nan  # of a call, at the device's peak FLOP/s


def make_batch(work: Work) -> Batch:
    rng, (height, width) = np.random.default_rng(0), work.picture
    batch = empty_batch(work.shape, work.images)
    batch.images[:, :height, :width] = rng.integers(256, size=(work.images, height, width, 3))
    batch.frames[:] = 0, 0, width, height
    batch.seeds[:] = np.arange(work.images)
    prompt = STORY_TOKENS + QUERY_TOKENS + TEMPLATE_TOKENS
    for ids, mask, length in (
        (batch.story_ids, batch.story_mask, STORY_TOKENS + 2),
        (batch.query_ids, batch.query_mask, prompt if work.model == "levilm" else QUERY_TOKENS + 2),
    ):
        if ids.size:
            ids[..., :length] = rng.integers(2000, 30000, ids[..., :length].shape)
            ids[..., 0], ids[..., length - 1] = 101, 102  # [CLS] and [SEP]
            mask[..., :length] = True
    batch.entities[..., 3:5] = 1
    batch.boxes[:] = np.array([0.3, 0.2, 0.6, 0.9]) * (width, height, width, height)
    batch.indices[:] = 0
    return batch
