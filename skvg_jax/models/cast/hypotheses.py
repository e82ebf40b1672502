"""For each character whom a query may mean, the problem of casting the story."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from data_pipelines.corpus.labels import PEOPLE
from skvg_jax.models.cast.factors import Factor, Factors, noun_of
from skvg_jax.models.cast.view import Candidates, View
from skvg_jax.models.reader.reading import Character, Meaning, Reading, Target

_MOST_MEANINGS, _MOST_CHARACTERS = 5, 14
_UNLIKELY = np.log(0.004)
_SURELY_ABSENT = -6  # log-odds


@dataclass(frozen=True)
class Hypothesis:
    features: dict[str, float]  # of the meaning itself
    pools: dict[Character, Candidates]  # the character that is meant comes last
    factors: list[Factor]

    @property
    def meant(self) -> Character:
        return next(reversed(self.pools))

    @property
    def candidates(self) -> Candidates:
        return self.pools[self.meant]


def hypotheses(view: View, reading: Reading, target: Target) -> list[Hypothesis]:
    asked = target.character
    meanings = sorted(target.meanings, key=_plausibility, reverse=True)[:_MOST_MEANINGS]
    meanings = meanings[:1] + [m for m in meanings[1:] if _plausibility(m) > _UNLIKELY]
    cast = _cast(reading, [meaning.character for meaning in meanings])
    pools = {c: _candidates(view, c, asked if c is meanings[0].character else None) for c in cast}
    own = [s for s in reading.statements if asked in (*s.subjects, *s.anchors)]

    story = Factors(view, reading, pools)
    shared = [
        *chain(*map(story.of_character, pools), *map(story.of_category, pools), story.of_cast()),
        *chain(*(story.of_statement(s) for s in reading.statements if s not in own)),
    ]
    found = []
    for meaning in meanings:
        meant = meaning.character or asked
        pool = pools[meant] if meant in pools else _candidates(view, asked)
        query = Factors(view, reading, pools | {asked: pool})
        said: list[Factor] = []
        if asked.is_person == meant.is_person:
            said += chain(*map(query.of_statement, own))
            said += [*query.of_category(asked), *query.of_query(asked)]
        if meant is asked:
            said += [*query.of_character(asked), *map(_alone, said)]
        factors = shared + [f for factor in said if (f := factor.given(asked, meant))]
        ordered = {c: boxes for c, boxes in pools.items() if c is not meant} | {meant: pool}
        found.append(Hypothesis(_features(meaning, asked), ordered, factors))
    return found


def _alone(factor: Factor) -> Factor:
    """With no story to go by, a poor match says that the target is absent."""
    names = {"appearance/match": "appearance/asked match", "appearance/sex": "appearance/asked sex"}
    return replace(factor, tables={names[n]: t for n, t in factor.tables.items() if n in names})


def _plausibility(meaning: Meaning) -> float:
    return max(meaning.answer, meaning.coreference - 1)


def _features(meaning: Meaning, asked: Character) -> dict[str, float]:
    features = {
        "reader/answer": max(meaning.answer, -12),
        "link/head": max(meaning.coreference, -12),
    }
    if not (meant := meaning.character):
        return features | {"query/someone else" if asked.is_person else "query/something else": 1}
    kinds = [
        np.append(c.categories[: len(PEOPLE)].sum(), c.categories[len(PEOPLE) :])
        for c in (asked, meant)
    ]
    return features | {"query/category": float(np.log(np.sqrt(kinds[0] * kinds[1]).sum() + 0.01))}


def _cast(reading: Reading, meant: list[Character | None]) -> list[Character]:
    """Those who could change the answer."""
    clues = dict.fromkeys(reading.characters, 0.0)
    for statement in reading.statements:
        for character, chance in chain(statement.subjects.items(), statement.anchors.items()):
            if character in clues:
                clues[character] += chance

    def matters(c: Character) -> bool:
        if c.is_person and c.in_story:
            return not c.plural and c.presence > _SURELY_ABSENT
        return clues[c] > 0.5 and not (c.is_person and c.plural)

    kept = [c for c in reading.characters if c in meant or matters(c)]
    kept = sorted(kept, key=lambda c: (c not in meant, not c.is_person, -clues[c]))[
        :_MOST_CHARACTERS
    ]
    return [c for c in reading.characters if c in kept]


def _candidates(view: View, character: Character, asked: Character | None = None) -> Candidates:
    """If the query probably means this thing, its own word for it helps to name the category."""
    if character.is_person:
        return view.people
    categories = character.categories
    if asked and not asked.is_person:
        categories = np.sqrt(categories * asked.categories)
    return view.things(categories, noun_of(character))
