"""The unit of work: an image with its stories, and each story with its queries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from data_pipelines.records.analysis import Span, StoryAnalysis

Box = tuple[float, float, float, float]  # x1, y1, x2, y2
NO_BOX: Box = (0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    index: int = 0  # the record's place in its split
    box: Box = NO_BOX  # the target, in the original image's pixels; only training is given it
    head: Span | None = None  # the head entity, in `text`
    mentions: tuple[Span, ...] = ()  # the head entity's mentions, in the story


@dataclass(frozen=True, slots=True)
class Story:
    text: str
    queries: tuple[Query, ...]
    analysis: StoryAnalysis | None = None


@dataclass(frozen=True, slots=True)
class Scene:
    image_name: str
    size: tuple[int, int]  # the upright original's width and height
    stories: tuple[Story, ...]

    def queries(self) -> Iterator[Query]:
        for story in self.stories:
            yield from story.queries

    def with_queries(self, change: Callable[[Query], Query | None]) -> "Scene":
        """A query for which `change` gives None is left out, and so is a story with none left."""
        stories = (
            replace(story, queries=tuple(filter(None, map(change, story.queries))))
            for story in self.stories
        )
        return replace(self, stories=tuple(story for story in stories if story.queries))

    def texts(self, with_stories: bool = True) -> list[str]:
        stories = [story.text for story in self.stories if with_stories]
        return stories + [query.text for query in self.queries()]
