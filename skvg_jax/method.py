"""What the evaluator and the predictor ask of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL.Image import Image

from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.records.analysis import Span
from data_pipelines.records.scenes import Box, Story


@dataclass(frozen=True)
class Clue:
    """One step of an answer's evidence."""

    text: str
    span: Span | None = None  # where the story says so
    score: float | None = None


@dataclass(frozen=True)
class Answer:
    """Candidates for one query, in the original image's pixels. There may be none."""

    boxes: Float[np.ndarray, "candidates 4"]
    scores: Float[np.ndarray, " candidates"]
    evidence: tuple[Clue, ...] = ()
    cast: Mapping[str, Box] = field(default_factory=dict)  # the characters that were placed


class Method(ABC):
    @abstractmethod
    def see(self, image: Image, size: tuple[int, int]) -> Any:
        """The work done once an image. `image` may be a reduced copy of an original of `size`."""

    @abstractmethod
    def answer(self, features: Any, story: Story) -> list[Answer]:
        """One answer for each of the story's queries, given what `see` returned."""

    def answer_split(self, split: PreparedSplit) -> Iterator[tuple[int, Answer]]:
        """Every query's record index and answer."""
        for scene, image in split:
            features = self.see(image, scene.size)
            for story in scene.stories:
                indices = (query.index for query in story.queries)
                yield from zip(indices, self.answer(features, story), strict=True)
