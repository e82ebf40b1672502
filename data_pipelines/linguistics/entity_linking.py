"""Links a query to the person or thing of the story that it asks for, or to nothing if unsure."""

import re
from collections.abc import Collection

from data_pipelines.linguistics.kinship import find_ties
from data_pipelines.linguistics.lexicon import (
    ANIMALS,
    PEOPLE,
    PLAIN_PEOPLE,
    may_be_person,
    sex_of,
    word_set,
)
from data_pipelines.linguistics.phrases import Phrase
from data_pipelines.linguistics.reading import Entity, Reading
from data_pipelines.linguistics.references import Reference
from data_pipelines.records.analysis import Parse

_TIE_SCORES = {"stated": 4.0, "implied": 3.0, "reversed": 1.0, "reworded": 0.8}
_LEAD = 0.5  # over the runner-up, where a word that fits one person alone scores 1
_ENDING = re.compile(r"(?<=\w{3})(ers?|or|ist|ing|ed|ion|ess|ly|y|e)$")
_EMPTY_WORDS = word_set("be have do get go wear image picture photo person one who not 's")
_COLOURS = word_set("black white gray grey red orange yellow green blue purple pink brown")


def link(reading: Reading, reference: Reference) -> Entity | None:
    if reference.name:
        return named(reading, reference.name)
    if reference.head.kind == "pronoun":
        return None
    noun = reference.head.lemma
    things = [thing for thing in reading.things if _is_called(reading, thing, reference)]
    if things and noun not in PEOPLE:
        return _clear_best(_thing_scores(reading, reference, things))
    if not asks_for_person(reading, reference):
        return None
    return _clear_best(_person_scores(reading, reference))


def named(reading: Reading, name: Phrase) -> Entity | None:
    wanted = set(name.lemma.split())
    entities = [*reading.people, *reading.things]
    matches = [entity for entity in entities if wanted <= entity.names] or [
        entity for entity in entities if entity.names and entity.names <= wanted
    ]
    return matches[0] if len(matches) == 1 else None


def asks_for_person(reading: Reading, reference: Reference) -> bool:
    """False where the noun could as well be a thing's: "Jake's mentor", "Jake's computer"."""
    noun = reference.head.lemma
    if noun in PEOPLE or any(p.lemma == noun for person in reading.people for p in person.nouns):
        return True
    if reference.parse.lower(reference.head.words.stop) in ("who", "whom", "whose"):
        return True
    return may_be_person(noun) and not (reference.owner or reference.others or noun in ANIMALS)


def eligible(reading: Reading, reference: Reference) -> list[Entity]:
    """People of the right sex, other than those whom the query names as someone else."""
    sex = sex_of(reference.head.lemma)
    others = [named(reading, name) for name in reference.others]
    if reference.owner and reference.owner.name:
        others.append(named(reading, reference.owner.name))
    return [p for p in reading.people if p not in others and (not sex or p.sex in (sex, None))]


def word_overlap(reading: Reading, reference: Reference) -> dict[Entity, float]:
    """Each word of the query is one vote, shared by the people of whom the story uses it."""
    places = {person: _words_about(reading, person) for person in reading.people}
    for clause in reading.clauses:  # "it was ordered by Tom" speaks of Tom
        if clause.subject and not reading.entity_of[clause.subject].is_person:
            for phrase in clause.phrases:
                places.get(reading.entity_of[phrase], set()).update(clause.words)
    # In "the person Mia wants to thank", Mia's clauses speak of those whom they mention.
    for other in filter(None, (named(reading, name) for name in reference.others)):
        places[other] = set()
        for clause in other.clauses:
            for person in {reading.entity_of[phrase] for phrase in clause.phrases} - {other}:
                places.get(person, set()).update(clause.words)
    said = {person: _stems(reading.parse, places[person]) for person in reading.people}
    scores = dict.fromkeys(reading.people, 0.0)
    asked = _stems(reference.parse, reference.own_words)
    # Beside more telling words, "man" says little; so does "shirt" in "a flowered shirt".
    vague = {stem.split()[1] for stem in asked if " " in stem}
    vague |= asked & PLAIN_PEOPLE if len(asked) > 1 else set()
    for stem in asked:
        users = [person for person in reading.people if stem in said[person]]
        for person in users:
            scores[person] += (0.3 if stem in vague else 1.0) / len(users)
    return scores


def appear_together(reading: Reading, first: Entity, second: Entity | None) -> bool:
    """Whether a clause about either one mentions the other."""
    return second is not None and any(
        reading.entity_of[phrase] is other
        for one, other in ((first, second), (second, first))
        for clause in one.clauses
        for phrase in clause.phrases
    )


def _person_scores(reading: Reading, reference: Reference) -> dict[Entity, float]:
    overlap = word_overlap(reading, reference)
    noun = reference.head.lemma
    scores = {person: overlap[person] for person in eligible(reading, reference)}
    if reference.owner and (owner := link(reading, reference.owner)) and owner.is_person:
        ties = find_ties(reading, owner, noun)
        anothers = {r.holder for r in reading.relations if r.role.lemma == noun}
        if anothers:  # the story uses this very word, so it hardly means another by it
            ties = {p: tie for p, tie in ties.items() if tie.grade != "reworded"}
        return {
            person: score + (_TIE_SCORES[ties[person].grade] if person in ties else 0.0)
            for person, score in scores.items()
            if person is not owner and (person in ties or person not in anothers)
        }
    if reference.owner and reference.owner.name:
        return {}  # someone's whom the story does not know
    others = [named(reading, name) for name in reference.others]
    has_clause = reference.parse.tag(reference.head.words.stop).startswith(("W", "VB"))
    for person in scores:
        scores[person] += 0.5 * any(appear_together(reading, person, other) for other in others)
        if not has_clause and noun not in PLAIN_PEOPLE:
            scores[person] += any(phrase.lemma == noun for phrase in person.nouns)
        if len(scores) == 1 and sex_of(noun) and person.sex:  # the only woman
            scores[person] += _LEAD
    return scores


def _thing_scores(
    reading: Reading, reference: Reference, things: list[Entity]
) -> dict[Entity, float]:
    people = [named(reading, name) for name in reference.others]
    if reference.owner:
        people = [link(reading, reference.owner)]
    asked = _stems(reference.parse, reference.own_words)
    colours = _COLOURS & {reference.parse.lower(place) for place in reference.head.words}
    scores = {}
    for thing in things:
        keepers = reading.keepers(thing)
        is_theirs = any(person in keepers for person in people)
        if people and not is_theirs and (keepers or None in people):
            continue
        own = [place for phrase in thing.nouns for place in phrase.words]
        stated = _COLOURS & {reading.parse.lower(place) for place in own}
        if colours and stated and not colours & stated:
            continue
        context = _stems(reading.parse, _words_about(reading, thing, around=True))
        modifiers = _stems(reading.parse, own)
        scores[thing] = is_theirs + len(asked & modifiers) + 0.5 * len(asked & context)
    return scores


def _is_called(reading: Reading, thing: Entity, reference: Reference) -> bool:
    noun = reference.parse.lower(reference.head.head.start)
    return any(reading.parse.lower(phrase.head.start) == noun for phrase in thing.nouns)


def _words_about(reading: Reading, entity: Entity, around: bool = False) -> set[int]:
    """Its mentions and its clauses, less other people's titles; `around` adds where it occurs."""
    clauses = list(entity.clauses)
    if around:
        clauses += [reading.clause_of[p] for p in entity.mentions if p in reading.clause_of]
    places = {place for clause in clauses for place in clause.words}
    for person in reading.people:
        places -= {place for phrase in person.mentions for place in phrase.words}
    return places | {place for phrase in entity.mentions for place in phrase.words}


def _stems(parse: Parse, places: Collection[int]) -> set[str]:
    """Content words, and each adjective paired with its noun: "blue dress"."""
    stems = set()
    for place in places:
        word = parse.words[place]
        if word.tag != "NNP" and word.tag.startswith(("NN", "VB", "JJ", "RB", "CD")):
            stems |= {_stem(part) for part in set(word.lemma.split("-")) - _EMPTY_WORDS}
            if word.dep == "amod" and word.head in places:
                stems.add(f"{_stem(word.lemma)} {_stem(parse.words[word.head].lemma)}")
    return stems


def _stem(word: str) -> str:
    """Cut so that "winner" meets "win", and "haired" meets "hair"."""
    return word if word in PLAIN_PEOPLE else re.sub(r"(\w)\1$", r"\1", _ENDING.sub("", word))


def _clear_best(scores: dict[Entity, float]) -> Entity | None:
    ranked = sorted(scores, key=lambda entity: -scores[entity])
    best, runner_up = [*(scores[entity] for entity in ranked), 0.0, 0.0][:2]
    return ranked[0] if best - runner_up >= _LEAD else None
