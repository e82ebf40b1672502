"""Cast: see the photo, read each query with its story, and assign the characters to boxes."""

from dataclasses import dataclass, replace

import numpy as np
from ml_collections import ConfigDict
from PIL.Image import Image

from data_pipelines.records.scenes import Box, Story
from skvg_jax.method import Answer, Clue, Method
from skvg_jax.models.cast.evidence import explain
from skvg_jax.models.cast.eyes import CocoDetector, Eyes, Matcher, OpenDetector
from skvg_jax.models.cast.hypotheses import hypotheses
from skvg_jax.models.cast.plurals import every_box
from skvg_jax.models.cast.posterior import Posterior, posterior
from skvg_jax.models.cast.priors import Weights
from skvg_jax.models.cast.view import Boxes, View
from skvg_jax.models.cast.weights import without_stages
from skvg_jax.models.reader.reader import Reader
from skvg_jax.models.reader.reading import Meaning

_NONE = np.zeros((0, 4)), np.zeros(0)


@dataclass(frozen=True)
class Seen:
    view: View
    size: tuple[int, int]

    def pixels(self, boxes: Boxes) -> Boxes:
        return boxes * np.tile(self.size, 2)


class Cast(Method):
    box_format = "xyxy"

    def __init__(self, config: ConfigDict, weights: Weights) -> None:
        """`config` is the experiment's `model` section."""
        self.stages = config.stages
        self.weights = without_stages(weights, [name for name, on in self.stages.items() if not on])
        self.reader = Reader(config.reader, config.adapters, config.dtype)
        self._eyes = Eyes(
            CocoDetector(config.coco_detector, config.dtype),
            OpenDetector(config.detector, config.dtype),
            Matcher(config.matcher, config.dtype),
        )

    def see(self, image: Image, size: tuple[int, int]) -> Seen:
        return Seen(View(self._eyes, image), size)

    def length_problem(self, story: str, query: str) -> str | None:
        return self.reader.length_problem(story, query)

    def answer(self, seen: Seen, story: Story) -> list[Answer]:
        return [self._answer(seen, story.text, query.text) for query in story.queries]

    def cast(self, seen: Seen, story: str) -> Answer:
        reading = self.reader.read(story, "in the picture")
        assert reading is not None
        nobody = replace(reading.targets[0], meanings=(Meaning(None, 0, 0),))
        return _cast(posterior(hypotheses(seen.view, reading, nobody), self.weights), seen)

    def _answer(self, seen: Seen, story: str, query: str) -> Answer:
        if not self.stages.story:
            boxes, scores = seen.view.detections(query)
            return Answer(seen.pixels(boxes), scores, (Clue("OWL-ViT was given the query alone."),))
        if not (reading := self.reader.read(story, query)):
            return Answer(*_NONE, (Clue("The query has no words."),))

        targets = [
            posterior(hypotheses(seen.view, reading, t), self.weights) for t in reading.targets
        ]
        evidence = tuple(clue for found in targets for clue in explain(found, self.weights))
        answer = replace(_cast(targets[0], seen), evidence=evidence)
        if not (present := [found for found in targets if not found.is_absent]):
            return answer
        boxes, scores, several = present[0].boxes, present[0].chances, []
        if len(targets) > 1:
            best = {found.boxes[0].tobytes(): found for found in present}.values()
            boxes, scores = (
                np.array([f.boxes[0] for f in best]),
                np.array([f.chances[0] for f in best]),
            )
            several = list(range(len(best)))
        elif reading.count != "one":
            several = every_box(present[0], reading.count, self.weights)
        return replace(answer, boxes=seen.pixels(boxes), scores=scores, several=tuple(several))


def _cast(found: Posterior, seen: Seen) -> Answer:
    """The story's people, in its order, where the answer's own assignment puts them."""
    search, choice, _ = found.best()
    choices, people = search.best_with(choice), seen.view.people
    placed = (c for c in choices if c.is_person and c.in_story and choices[c] < len(people))
    cast, mentions = dict[str, Box](), {}
    for person in sorted(placed, key=lambda person: person.mentions[0].span or ()):
        name = person.name.text
        while name in cast:
            name = f"another {name}"
        x1, y1, x2, y2 = seen.pixels(people.boxes[choices[person]]).tolist()
        cast[name] = x1, y1, x2, y2
        mentions[name] = tuple(mention.span for mention in person.mentions if mention.span)
    return Answer(*_NONE, cast=cast, mentions=mentions)
