"""Puts an answer's reasons into words. A clue is listed only if it counted for the chosen box."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from data_pipelines.linguistics.phrases import Phrase
from data_pipelines.linguistics.reading import Entity
from data_pipelines.linguistics.references import Reference
from data_pipelines.records.analysis import Span
from skvg_jax.method import Clue
from skvg_jax.models.cast import features
from skvg_jax.models.cast.casting import ABSENT, Casting
from skvg_jax.models.cast.people import PersonSearch
from skvg_jax.models.cast.portraits import Portrait
from skvg_jax.models.cast.resolver import is_stranger
from skvg_jax.models.cast.things import ThingSearch
from skvg_jax.models.cast.view import CANDIDATES, View
from skvg_jax.models.cast.weights import Weights, column, stack

_COUNTS = 0.25  # in log odds, against a typical candidate


@dataclass(frozen=True)
class Explainer:
    view: View
    casting: Casting
    weights: Weights
    reference: Reference

    def explain(
        self, search: PersonSearch | ThingSearch, joint: Float[np.ndarray, "people+1 choices"]
    ) -> Iterator[Clue]:
        chances = joint.sum(0)
        box = int(chances[:ABSENT].argmax())
        if is_stranger(self.casting.reading, self.reference):
            yield Clue("The query names someone who is not in the story.")
        if isinstance(search, PersonSearch):
            yield from self._person(search, joint, box)
        else:
            yield from self._thing(search, box)
        if chances[ABSENT] > 0.5:
            yield Clue(
                "Probably not in the picture; this is the best guess.", score=float(chances[box])
            )
        else:
            yield Clue("Hence this box.", score=float(chances[box]))

    def _person(
        self, search: PersonSearch, joint: Float[np.ndarray, "people+1 choices"], box: int
    ) -> Iterator[Clue]:
        reading = self.casting.reading
        is_absent = joint[:, ABSENT].sum() > 0.5
        meant = int(joint[:, ABSENT if is_absent else box].argmax())
        if meant == len(reading.people):
            yield Clue(f'The story does not say who "{self.reference.text}" is.')
        else:
            person = reading.people[meant]
            yield from self._identity(search, person, float(joint[meant].sum()))
            if not is_absent:
                yield from self._placing(person, box)
        for text, span in self._fitting(search.portrait, box, self.reference.parse.text):
            if span or meant == len(reading.people):
                yield Clue(f"The box fits the query: {text}.")

    def _identity(self, search: PersonSearch, person: Entity, chance: float) -> Iterator[Clue]:
        reading, resolution = self.casting.reading, search.resolution
        votes = resolution.features[reading.people.index(person)] * self.weights
        reasons, span = [], self._span(person.mentions[0])
        if votes[column("link/name")] > 0:
            reasons.append("by name")
        tie = resolution.ties.get(person)
        if tie and votes[column(f"link/{tie.grade}")] > 0:
            reasons.append("by that relation" if len(tie.chain) == 1 else "by those relations")
            for relation in tie.chain:
                role = reading.parse.lower(relation.role.head.start)
                text = f"{relation.holder.label} is {relation.owner.label}'s {role}."
                yield Clue(text, span := self._span(relation.role))
        elif votes[column("link/words")] > _COUNTS:
            reasons.append("by the words that the story uses")
        if resolution.answer is person:
            reasons.append("by question answering")
        how = " and ".join(reasons) or "as the best fit left"
        yield Clue(f'"{self.reference.text}" is {person.label}, {how}.', span, chance)

    def _placing(self, person: Entity, box: int) -> Iterator[Clue]:
        casting, story = self.casting, self.casting.reading.parse.text
        clues = [
            Clue(f"{person.label}'s box fits: {text}.", span)
            for text, span in self._fitting(casting.portraits[person], box, story)
        ]
        for other, portrait in casting.portraits.items():
            for bearing in portrait.bearings:
                tables = features.bearing(bearing.kind, self.view.people, self.view.people)
                towards = {name: casting.whereabouts(other) @ t for name, t in tables.items()}
                if bearing.landmark is person and self._counts(towards, box):
                    text = (
                        f'It agrees with where {other.label} is: "{story[slice(*bearing.span)]}".'
                    )
                    clues.append(Clue(text, bearing.span))
        yield from clues
        taken = zip(casting.reading.people, casting.choices[0], strict=True)
        others = [p.label for p, choice in taken if p is not person and choice not in (box, ABSENT)]
        if not clues:
            rest = f" left once the others ({', '.join(others)}) are placed" if others else ""
            yield Clue(f"Nothing singles {person.label} out; this is the likeliest person{rest}.")

    def _fitting(
        self, portrait: Portrait, box: int, text: str
    ) -> Iterator[tuple[str, Span | None]]:
        """The clues of a portrait that favour the box, each scored on its own."""
        view, people = self.view, self.view.people
        tests = [(t.span, features.appearance(view, Portrait(titles=[t]))) for t in portrait.titles]
        tests += [(look.span, features.look_features(view, look)) for look in portrait.looks]
        tests += [(place.span, features.position(people, [place])) for place in portrait.places]
        for bearing in portrait.bearings:
            tables = features.bearing(bearing.kind, people, people)
            where = self.casting.whereabouts(bearing.landmark)
            tests.append((bearing.span, {name: table @ where for name, table in tables.items()}))
        for span, found in sorted(tests, key=lambda test: test[0]):
            if self._counts(found, box):
                yield f'"{text[slice(*span)]}"', span
        traits = {
            portrait.sex: Portrait(sex=portrait.sex),
            "a child" if portrait.young else "an adult": Portrait(young=portrait.young),
            "seated" if portrait.seated else "standing": Portrait(seated=portrait.seated),
        }
        for trait, alone in traits.items():
            if trait and self._counts(features.appearance(view, alone), box):
                yield trait, None

    def _thing(self, search: ThingSearch, box: int) -> Iterator[Clue]:
        reading, votes = self.casting.reading, search.problem.unknown[box] * self.weights
        if search.thing:
            mention = search.thing.nouns[0]
            text = (
                f'"{self.reference.text}" is the story\'s "{reading.parse.quote(mention.words)}".'
            )
            yield Clue(text, self._span(mention))
        if votes[column("keeper/close")] + votes[column("keeper/touching")] > 0:
            for keeper in search.keepers:
                yield Clue(f"It is with {keeper.label}.", self._span(keeper.mentions[0]))
                yield from self._placing(keeper, int(self.casting.whereabouts(keeper).argmax()))
        yield Clue(f'The detector was asked for "{search.prompts[0]}".')

    def _counts(self, found: features.Features, box: int) -> bool:
        votes = self.view.people.centred(stack(found, (CANDIDATES,)) @ self.weights)
        return bool(votes[box] > _COUNTS)

    def _span(self, phrase: Phrase) -> Span:
        return self.casting.reading.parse.span(range(phrase.start, phrase.words.stop))
