"""A story as its people and things, what it says of each, and how they are related."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from data_pipelines.linguistics.clauses import Clause, find_clauses
from data_pipelines.linguistics.lexicon import ANIMALS, sex_of
from data_pipelines.linguistics.phrases import (
    Phrase,
    acts_like_person,
    find_phrases,
    is_side,
    is_time,
)
from data_pipelines.records.analysis import Parse, Span


@dataclass(eq=False)
class Entity:
    mentions: list[Phrase]
    label: str  # its name, or else its first mention, as written
    is_person: bool = False
    clauses: list[Clause] = field(default_factory=list)  # those that are about it

    @property
    def nouns(self) -> list[Phrase]:
        return [phrase for phrase in self.mentions if phrase.kind == "noun"]

    @property
    def names(self) -> set[str]:
        return {w for p in self.mentions if p.kind == "name" for w in p.lemma.split()}

    @property
    def sex(self) -> str | None:
        return next(filter(None, (sex_of(phrase.lemma) for phrase in self.mentions)), None)


@dataclass(frozen=True)
class Relation:
    """`holder` is the `role` of `owner`: Tom is the servant of Brandon."""

    holder: Entity
    role: Phrase
    owner: Entity


class Reading:
    def __init__(self, parse: Parse, clusters: Sequence[Sequence[Span]]) -> None:
        self.parse = parse
        phrases = find_phrases(parse)
        self.clauses = find_clauses(parse, phrases).clauses
        self.clause_of = {phrase: clause for clause in self.clauses for phrase in clause.phrases}

        cluster_of = {span: cluster[0] for cluster in clusters for span in cluster}
        groups = defaultdict(list)
        for phrase in phrases:
            span = parse.span(phrase.head)
            groups[cluster_of.get(span, span)].append(phrase)
        everything = [Entity(group, self._label(group)) for group in groups.values()]
        self.entity_of = {phrase: entity for entity in everything for phrase in entity.mentions}
        for clause in self.clauses:
            if clause.subject:
                self.entity_of[clause.subject].clauses.append(clause)
        for entity in everything:
            entity.is_person = self._is_person(entity)

        self.people = [entity for entity in everything if entity.is_person]
        self.things = [
            entity
            for entity in everything
            if not entity.is_person and any(not (is_side(p) or is_time(p)) for p in entity.nouns)
        ]
        self.relations = list(self._relations())

    def spans(self, entity: Entity) -> tuple[Span, ...]:
        return tuple(self.parse.span(phrase.head) for phrase in entity.mentions)

    def keepers(self, thing: Entity) -> list[Entity]:
        """Whose it is: its stated owners, or else the people in the clauses that mention it."""
        owners = [self.entity_of[p.owner] for p in thing.mentions if p.owner]
        if owners := [owner for owner in owners if owner.is_person]:
            return owners
        clauses = [self.clause_of[p] for p in thing.mentions if p in self.clause_of]
        involved = [p for c in [*clauses, *thing.clauses] for p in (c.subject, *c.phrases) if p]
        # In "Tom's sister holds a cup", Tom has no part.
        relatives = {p.owner for p in involved if self.entity_of[p].is_person}
        people = (self.entity_of[phrase] for phrase in involved if phrase not in relatives)
        return list(dict.fromkeys(entity for entity in people if entity.is_person))

    def _label(self, mentions: list[Phrase]) -> str:
        for phrase in mentions:
            if phrase.kind == "name":
                return self.parse.quote(phrase.head)
        return self.parse.quote(range(mentions[0].start, mentions[0].words.stop))

    def _is_person(self, entity: Entity) -> bool:
        if any(phrase.lemma in ANIMALS or phrase.plural for phrase in entity.nouns):
            return False
        if entity.names:  # a name that only ever follows "in" or "from" is a place
            before = {self.parse.lower(phrase.start - 1) for phrase in entity.mentions}
            return len(entity.mentions) > 1 or not before <= {"in", "from"}
        if entity.sex:
            return True
        return any(
            (phrase.animate and phrase.lemma != "one") or acts_like_person(self.parse, phrase)
            for phrase in entity.nouns
        )

    def _relations(self) -> Iterator[Relation]:
        for holder in self.people:
            for role in holder.nouns:
                for owner in self._owners(role):
                    if owner.is_person and owner is not holder:
                        yield Relation(holder, role, owner)

    def _owners(self, role: Phrase) -> list[Entity]:
        owner = role.owner or role.of
        if owner is None:
            return []
        if owner.lemma != "their":
            return [self.entity_of[owner]]
        # "Their son": the two people mentioned last.
        earlier = sorted(
            (p for person in self.people for p in person.mentions if p.start < role.start),
            key=lambda phrase: -phrase.head.start,
        )
        others = dict.fromkeys(self.entity_of[phrase] for phrase in earlier)
        return [entity for entity in others if entity is not self.entity_of[role]][:2]
