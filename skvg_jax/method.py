"""What the evaluator and the predictor ask of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL.Image import Image

from data_pipelines.common.progress import track
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError, blamed_on
from data_pipelines.records.analysis import Span
from data_pipelines.records.scenes import Box, Query, Scene, Story


@dataclass(frozen=True)
class Clue:
    """One step of an answer's evidence."""

    text: str
    span: Span | None = None  # where the story says so
    score: float | None = None


@dataclass(frozen=True)
class Answer:
    """Candidates for one query, in the original image's pixels. None says that it is absent."""

    boxes: Float[np.ndarray, "candidates 4"]
    scores: Float[np.ndarray, " candidates"]
    evidence: tuple[Clue, ...] = ()
    cast: Mapping[str, Box] = field(default_factory=dict)  # the characters that were placed
    mentions: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)  # of each of those
    several: tuple[int, ...] = ()  # for a plural query, the places of all the boxes that it means


class Method(ABC):
    # How its boxes are written, as for `--prediction_format`. Unless it says, they must be
    # pixel corners, and are refused if they look like anything else.
    box_format: str | None = None

    @abstractmethod
    def see(self, image: Image, size: tuple[int, int]) -> Any:
        """The work done once an image. `image` may be a reduced copy of an original of `size`."""

    @abstractmethod
    def answer(self, features: Any, story: Story) -> list[Answer]:
        """One answer for each of the story's queries, given what `see` returned."""

    def cast(self, features: Any, story: str) -> Answer:
        """With no query: an answer that has only its `cast` and `mentions`."""
        raise UserError("This method needs a query. Only Cast places a story's people without one.")

    def length_problem(self, story: str, query: str) -> str | None:
        """Why the texts are too long in this method's own tokens, if they are."""
        return None

    def answer_split(self, split: PreparedSplit) -> Iterator[tuple[int, Answer]]:
        """Every query's record index and answer."""
        for scene, image in track(split, f"Answering {split.name}", split.asked):
            with _blamed(split, scene, scene.queries()):
                features = self.see(image, scene.size)
            for story in scene.stories:
                with _blamed(split, scene, story.queries):
                    indices = (query.index for query in story.queries)
                    answers = list(zip(indices, self.answer(features, story), strict=True))
                yield from answers


def _blamed(split: PreparedSplit, scene: Scene, queries: Iterable[Query]) -> Any:
    indices = [query.index for query in queries]
    return blamed_on(f"The method failed on {split.name}{indices}, {scene.image_name}")
