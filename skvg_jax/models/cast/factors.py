"""Turns a reading into factors: tables of named features over the characters' choices of box."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import numpy as np

from data_pipelines.corpus.labels import CATEGORIES, COMPARISONS, PEOPLE, RELATIONS
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models.cast import looks, places
from skvg_jax.models.cast.looks import Features
from skvg_jax.models.cast.view import Candidates, View
from skvg_jax.models.reader.reading import Character, Phrase, Reading, Statement


@dataclass(frozen=True)
class Factor:
    """A table has an axis for each character, whose last entry is for being absent."""

    characters: tuple[Character, ...]
    tables: Features
    phrase: Phrase | None = None  # the words that it stands for

    def given(self, target: Character, meant: Character) -> "Factor | None":
        """With the query's target taken to be `meant`. None if it would relate one to itself."""
        characters = tuple(meant if c is target else c for c in self.characters)
        return (
            replace(self, characters=characters) if len({*characters}) == len(characters) else None
        )


class Factors:
    """Of the characters in `pools`, each choosing among its own candidates."""

    def __init__(self, view: View, reading: Reading, pools: Mapping[Character, Candidates]) -> None:
        self._view, self._reading, self._pools = view, reading, pools
        self._people = [c for c in pools if c.is_person and c.in_story]

    def of_character(self, character: Character) -> Iterator[Factor]:
        """What makes a box one to be cast at all, and the cost of having none."""
        pool, view = self._pools[character], self._view
        if character.is_person:
            lead = character in self._people[:1]
            fit = looks.as_person(pool) if len(pool) else {}
            fit |= {"person/first": fit["person/size"]} if fit and lead else {}
        else:
            fit = looks.as_thing(view, pool, character) if len(pool) else {}
        kind = "person" if character.is_person else "thing"
        absent = {f"absent/{kind}" if character.in_story else f"absent/unnamed {kind}": 1.0}
        absent[f"absent/{kind} by the words"] = -np.clip(character.presence, -8, 8) / 2
        clues = sum(s.subjects.get(character, 0) for s in self._reading.statements)
        if character.is_person and character.in_story:
            absent["absent/without a clue"] = 1 - min(clues, 1)
        elif character.is_person and self._people and not clues:
            absent["absent/undescribed"] = 1
            absent["absent/unknown name"] = character.name.text.istitle()
        tables = {name: np.append(values, 0) for name, values in fit.items()}
        tables |= {name: np.append(np.zeros(len(pool)), value) for name, value in absent.items()}
        yield Factor((character,), tables)

    def of_category(self, character: Character) -> Iterator[Factor]:
        if character.is_person and len(self._pools[character]):
            yield _factor([character], looks.sex_and_age(self._view, character), character.name)

    def of_query(self, target: Character) -> Iterator[Factor]:
        """A thing's whole query as a look, for what the tagger may have missed."""
        pool, query = self._pools[target], self._reading.query.strip(" .?!")
        asked = (s for s in self._reading.statements if not s.phrase.span)
        denies = any(statement.kinds.get("not", 0) > 0.5 for statement in asked)
        if len(pool) and not (target.is_person or denies):
            features = looks.thing_look(self._view, pool, query, "thing/query")
            yield _factor([target], features, Phrase(query, None))

    def of_cast(self) -> Iterator[Factor]:
        """Different characters have different boxes."""
        for a, b in combinations((c for c in self._pools if c.in_story), 2):
            if a.is_person == b.is_person:
                boxes, others = self._pools[a].boxes, self._pools[b].boxes
                same = iou_xyxy(boxes[:, None], others) > 0.9
                name = "joint/distinct" if a.is_person else "joint/distinct things"
                features = {name: -1.0 * same}
                if a.is_person:
                    features["joint/overlap"] = -places.overlap(boxes, others) * ~same
                    features["joint/together"] = places.levelness(boxes, others) / len(self._people)
                yield _factor([a, b], features)

    def of_statement(self, statement: Statement) -> Iterator[Factor]:
        subjects, anchors = (
            {c: p for c, p in group.items() if len(self._pools.get(c, ()))}
            for group in (statement.subjects, statement.anchors)
        )
        kinds, phrase = dict(statement.kinds), statement.phrase
        sign = 1 - 2 * kinds.pop("not", 0)
        for kind, chance in kinds.items():
            if kind in ("order", "reverse"):
                yield from self._of_list(kind, chance, subjects, phrase)
                continue
            for subject, certainty in subjects.items():
                others = {anchor: p for anchor, p in anchors.items() if anchor is not subject}
                for characters, features, share in self._meaning(kind, phrase, subject, others):
                    scale = sign * chance * certainty * share
                    yield _factor(characters, features, phrase, scale)

    def _meaning(
        self, kind: str, phrase: Phrase, subject: Character, anchors: Mapping[Character, float]
    ) -> Iterator[tuple[Sequence[Character], Features, float]]:
        view, pool = self._view, self._pools[subject]
        if kind in ("look", "scene"):
            if not subject.is_person:
                words = f"{phrase.text} {noun_of(subject)}"
                yield [subject], looks.thing_look(view, pool, words, "thing/look"), 1
            elif kind == "look":
                yield [subject], looks.person_look(view, phrase.text), 1
        elif kind in ("sitting", "standing"):
            if subject.is_person:
                yield [subject], looks.posture(view, 1 if kind == "sitting" else -1), 1
        elif kind in ("older", "younger"):
            if subject.is_person:
                age = looks.age(view) * (1 if kind == "older" else -1)
                yield [subject], {"appearance/age": pool.centred(age)}, 1
                for anchor in (anchor for anchor in anchors if anchor.is_person):
                    yield [anchor], {"appearance/age": -pool.centred(age)}, anchors[anchor]
        elif anchors and kind in (*RELATIONS, *COMPARISONS, "held"):
            yield from self._relations(kind, subject, anchors)
        else:
            yield [subject], places.place(kind, pool), 1
            # "On the left" is also to the left of the story's other people.
            rest = [c for c in self._people if c is not subject] if subject in self._people else []
            if kind not in RELATIONS and places.has_direction(kind):
                ahead = places.beyond(kind, pool.boxes, pool.boxes)
                is_side = kind.startswith(("left", "right"))
                name = "relation/side of the cast" if is_side else "relation/cast"
                yield from (([subject, c], {name: ahead}, len(rest) ** -0.5) for c in rest)

    def _relations(
        self, kind: str, subject: Character, anchors: Mapping[Character, float]
    ) -> Iterator[tuple[Sequence[Character], Features, float]]:
        pool = self._pools[subject]
        for anchor, chance in anchors.items():
            features = places.relation(
                kind, pool.boxes, self._pools[anchor].boxes, self._view.aspect
            )
            if "relation/own side" in features and anchor.is_person:
                facing = looks.facing(self._view)
                features["relation/own side as turned"] = features["relation/own side"] * facing
            if kind != "besides":  # against the other candidates, for the same anchor
                usual = pool.probability / pool.probability.sum()
                features = {name: table - usual @ table / 2 for name, table in features.items()}
            yield [subject, anchor], features, chance
        if kind == "between" and len(anchors) > 1:
            ends = sorted(anchors, key=anchors.__getitem__)[-2:]
            table = places.between(pool.boxes, *(self._pools[end].boxes for end in ends))
            yield [subject, *ends], {"relation/between": table}, min(anchors[end] for end in ends)

    def _of_list(
        self, kind: str, chance: float, subjects: Mapping[Character, float], phrase: Phrase
    ) -> Iterator[Factor]:
        listed = [c for c, p in subjects.items() if p > 0.3]
        for a, b in combinations(listed, 2):
            boxes, others = self._pools[a].boxes, self._pools[b].boxes
            features = {"relation/order": places.in_order(kind, boxes, others)}
            if (a, b) in pairwise(listed):
                features["relation/next"] = places.closeness(boxes, others, self._view.aspect)
            yield _factor([a, b], features, phrase, chance * subjects[a] * subjects[b])


def noun_of(thing: Character) -> str:
    """An animal may have only a name, which no detector knows."""
    common = [noun.text for noun in thing.nouns if not noun.text.istitle()]
    category = CATEGORIES[len(PEOPLE) + thing.categories[len(PEOPLE) :].argmax()]
    return (common[0] if common else thing.name.text if category == "other" else category).lower()


def _factor(
    characters: Sequence[Character],
    features: Features,
    phrase: Phrase | None = None,
    scale: float = 1,
) -> Factor:
    """It says nothing of a character who is absent."""
    tables = {}
    for name, table in features.items():
        tables[name] = np.zeros([size + 1 for size in table.shape])
        tables[name][(slice(-1),) * table.ndim] = scale * table
    return Factor(tuple(characters), tables, phrase)
