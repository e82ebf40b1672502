"""Cast: see the image, cast the story, then answer each query from the cast."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from PIL.Image import Image
from scipy.special import expit

from data_pipelines.linguistics.reading import Reading
from data_pipelines.linguistics.references import Reference, find_reference
from data_pipelines.records.analysis import StoryAnalysis
from data_pipelines.records.scenes import Story
from skvg_jax.method import Answer, Clue, Method
from skvg_jax.models.cast.casting import ABSENT, Casting, cast_story
from skvg_jax.models.cast.detector import Detector
from skvg_jax.models.cast.evidence import Explainer
from skvg_jax.models.cast.people import PersonSearch, search_person
from skvg_jax.models.cast.posterior import posterior
from skvg_jax.models.cast.reader import Reader
from skvg_jax.models.cast.resolver import Resolver
from skvg_jax.models.cast.things import ThingSearch, search_thing
from skvg_jax.models.cast.view import CANDIDATES, View
from skvg_jax.models.cast.weights import Weights, without_stages

_STORIES_KEPT = 16


@dataclass
class Seen:
    view: View
    size: tuple[int, int]
    castings: dict[str, Casting] = field(default_factory=dict)  # by story

    def pixels(self, boxes: Float[np.ndarray, "*batch 4"]) -> Float[np.ndarray, "*batch 4"]:
        return boxes * np.tile(self.size, 2)


class Cast(Method):
    box_format = "xyxy"

    def __init__(self, config: ConfigDict, weights: Weights) -> None:
        """`config` is the experiment's `model` section."""
        self.stages = config.stages
        self.weights = without_stages(
            weights, [stage for stage, on in self.stages.items() if not on]
        )
        self._detector = Detector(config.detector, config.dtype)
        self._resolver = Resolver(Reader(config.reader, config.dtype), ask=self.stages.reader)

    def see(self, image: Image, size: tuple[int, int]) -> Seen:
        return Seen(View(self._detector, image), size)

    def answer(self, seen: Seen, story: Story) -> list[Answer]:
        if not self.stages.story:
            return [_detector_alone(seen, query.text) for query in story.queries]
        assert story.analysis is not None, "Cast needs an analysed story"
        if story.text not in seen.castings:
            if len(seen.castings) == _STORIES_KEPT:
                del seen.castings[next(iter(seen.castings))]
            seen.castings[story.text] = self.cast(seen.view, story.analysis)
        references = (find_reference(query.parse) for query in story.analysis.queries)
        return [self._answer(seen, seen.castings[story.text], asked) for asked in references]

    def cast(self, view: View, analysis: StoryAnalysis) -> Casting:
        reading = Reading(analysis.parse, analysis.clusters)
        return cast_story(view, reading, self.weights, distinct=self.stages.joint)

    def search(
        self, view: View, casting: Casting, reference: Reference
    ) -> PersonSearch | ThingSearch:
        if self._resolver.asks_for_person(casting.reading, reference):
            return search_person(view, casting, reference, self._resolver)
        return search_thing(view, casting, reference, self._resolver)

    def _answer(self, seen: Seen, casting: Casting, reference: Reference | None) -> Answer:
        cast = {
            person.label: tuple(seen.pixels(seen.view.people.boxes[choice]).tolist())
            for person, choice in zip(casting.reading.people, casting.choices[0], strict=True)
            if choice != ABSENT
        }
        if reference is None:
            return Answer(np.zeros((0, 4)), np.zeros(0), (Clue("The query has no words."),), cast)

        search = self.search(seen.view, casting, reference)
        people = len(search.problem.meanings) - 1  # none, if the query asks for a thing
        joint = posterior(self.weights, search.problem, casting.marginals[:people])
        evidence = Explainer(seen.view, casting, self.weights, reference).explain(search, joint)
        scores = joint.sum(0)[:ABSENT]
        order = np.argsort(-scores, kind="stable")
        boxes = seen.pixels(search.candidates.boxes[order])
        return Answer(boxes, scores[order], tuple(evidence), cast)


def _detector_alone(seen: Seen, query: str) -> Answer:
    logits = seen.view.logits([query])[0]
    best = np.argsort(-logits)[:CANDIDATES]
    evidence = (Clue("The detector was given the query alone."),)
    return Answer(seen.pixels(seen.view.boxes[best]), expit(logits[best]), evidence)
