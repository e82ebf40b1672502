"""SK-VG-shaped work for both sides of the comparison, and how a side is timed."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from data_pipelines.batching.batch import Batch, Shape, empty_batch

STORY_TOKENS, QUERY_TOKENS, TEMPLATE_TOKENS = 75, 8, 7


class Work(NamedTuple):
    model: str  # kevili or levilm
    training: bool
    images: int
    shape: Shape
    picture: tuple[int, int]  # height and width, within the canvas

    @property
    def queries(self) -> int:
        return self.images * self.shape.stories * self.shape.queries


class Timing(NamedTuple):
    queries_per_second: float
    compile_seconds: float  # what the first call takes beyond a later one
    peak_gigabytes: float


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


def time_calls(
    call: Callable[[], object], work: Work, repeats: int, device_bytes: Callable[[], int | None]
) -> Timing:
    """`call` must wait for its result. `device_bytes` is an accelerator's peak, or None."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[1:])
    unit = 1 if sys.platform == "darwin" else 1024
    peak = device_bytes() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return Timing(work.queries / median, max(seconds[0] - median, 0), peak / 1e9)
