"""Whom or what in the story a query means."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from data_pipelines.linguistics import entity_linking
from data_pipelines.linguistics.kinship import Tie, find_ties
from data_pipelines.linguistics.lexicon import PEOPLE, ROLES
from data_pipelines.linguistics.reading import Entity, Reading
from data_pipelines.linguistics.references import Reference
from skvg_jax.models.cast.casting import Casting, is_in_passing
from skvg_jax.models.cast.portraits import Portrait
from skvg_jax.models.cast.reader import Reader, Reply
from skvg_jax.models.cast.weights import stack

_OBJECTS = "object tool shirt food table car animal device cup box jacket ball knife plant ring"


@dataclass(frozen=True)
class Resolution:
    features: Float[np.ndarray, "people+1 features"]  # the last row is nobody in the story
    ties: dict[Entity, Tie]
    answer: Entity | None  # the reader's, if it was asked


class Resolver:
    def __init__(self, reader: Reader, ask: bool = True) -> None:
        self._reader, self._ask = reader, ask
        self._personhood = reader.meaning(sorted(ROLES)) - reader.meaning(_OBJECTS.split())

    def asks_for_person(self, reading: Reading, reference: Reference) -> bool:
        """By the story's own use of the noun, or else by its meaning: "champion", "controller"."""
        noun = reference.head.lemma
        if reference.name and (entity := entity_linking.named(reading, reference.name)):
            return entity.is_person
        following = reference.parse.lower(reference.head.words.stop)
        if noun in PEOPLE or reference.head.kind != "noun" or following in ("who", "whom"):
            return True
        if any(phrase.lemma == noun for person in reading.people for phrase in person.nouns):
            return True
        leaning = self._reader.meaning([noun]) @ self._personhood
        is_storys_thing = any(p.lemma == noun for thing in reading.things for p in thing.nouns)
        return bool(leaning > (0.1 if is_storys_thing else -0.02))

    def person(self, casting: Casting, reference: Reference, portrait: Portrait) -> Resolution:
        reading = casting.reading
        people, linked = reading.people, entity_linking.link(reading, reference)
        owner = entity_linking.link(reading, reference.owner) if reference.owner else None
        ties = find_ties(reading, owner, reference.head.lemma) if owner else {}
        eligible = entity_linking.eligible(reading, reference)
        overlap = entity_linking.word_overlap(reading, reference)
        features: dict[str, ArrayLike] = {
            "link/name" if reference.name else "link/rule": [p is linked for p in people],
            "link/words": [overlap[p] for p in people],
            "query/in passing": [-is_in_passing(p, casting.portraits[p]) for p in people],
            "query/excluded": [-(p not in eligible or p is owner) for p in people],
        }
        for grade in {tie.grade for tie in ties.values()}:
            features[f"link/{grade}"] = [p in ties and ties[p].grade == grade for p in people]

        nobody = {"query/nobody": 1.0, "query/describes": portrait.is_visual}
        nobody["absent/stranger"] = is_stranger(reading, reference)
        answer = None
        # The reader takes most of a query's time, and adds nothing to these links.
        is_relative = linked in ties and ties[linked].grade in ("stated", "implied")
        settled = linked and (reference.name or is_relative or portrait.is_visual)
        if self._ask and people and not settled:
            reply = self._reader.ask(_question("Who", reference), reading.parse.text)
            shares = np.array([_share(reply, reading, person) for person in people])
            features["reader/answer"] = np.log(shares + 1e-3) / 2
            answer = people[shares.argmax()]
            nobody["reader/silence"] = np.tanh(reply.silence / 8)
        table = np.concatenate([stack(features, (len(people),)), stack(nobody, (1,))])
        return Resolution(table, ties, answer)

    def thing(self, reading: Reading, reference: Reference) -> Entity | None:
        """The reader is asked only where the story never uses the query's noun: "the vehicle"."""
        if (linked := entity_linking.link(reading, reference)) and not linked.is_person:
            return linked
        nouns = {phrase.lemma for thing in reading.things for phrase in thing.nouns}
        if not self._ask or not nouns or reference.head.lemma in nouns:
            return None
        reply = self._reader.ask(_question("What", reference), reading.parse.text)
        best = max(reading.things, key=lambda thing: _share(reply, reading, thing))
        return best if reply.silence < 0 and _share(reply, reading, best) > 0.5 else None


def is_stranger(reading: Reading, reference: Reference) -> bool:
    """Whether the query hangs on a name that the story does not have."""
    if reference.name:
        return entity_linking.named(reading, reference.name) is None
    return reference.owner is not None and is_stranger(reading, reference.owner)


def _question(opening: str, reference: Reference) -> str:
    """In the reader's usual letter case, whatever the query's."""
    parse, question = reference.parse, f"{opening} is"
    for place in range(min(reference.head.start, reference.words.stop), reference.words.stop):
        word = parse.lower(place).replace("’", "'")
        if word not in ".?!":
            question += "" if word[0] in "'," or word == "n't" else " "
            question += word.title() if parse.tag(place) == "NNP" else word
    return question + "?"


def _share(reply: Reply, reading: Reading, entity: Entity) -> float:
    """In the answer "Tom's sister", Tom is not the one meant."""
    return reply.share(reading.parse.span(p.words) for p in entity.mentions if not p.possessive)
