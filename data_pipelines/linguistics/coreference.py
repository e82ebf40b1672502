"""Groups a story's phrases into clusters that refer to the same person or thing."""

import math
from collections.abc import Iterable, Sequence

from data_pipelines.linguistics.clauses import Clause, Syntax, find_clauses
from data_pipelines.linguistics.lexicon import ANIMALS, PLAIN_PEOPLE, sex_of
from data_pipelines.linguistics.phrases import (
    Phrase,
    acts_like_person,
    find_phrases,
    is_side,
    is_time,
)
from data_pipelines.records.analysis import Parse, Span

_BEAM = 8
_FADING = 0.35  # what is left of a mention's salience one sentence later
_MEMORY = 4  # sentences


class _Groups:
    """Disjoint sets of phrases, which never join two different names."""

    def __init__(self, phrases: list[Phrase]) -> None:
        self.of = {phrase: [phrase] for phrase in phrases}

    def names(self, phrase: Phrase) -> set[str]:
        return {w for p in self.of[phrase] if p.kind == "name" for w in p.lemma.split()}

    def may_join(self, first: Phrase, second: Phrase) -> bool:
        ours, theirs = self.names(first), self.names(second)
        return ours <= theirs or theirs <= ours

    def join(self, first: Phrase, second: Phrase) -> None:
        if self.of[first] is self.of[second] or not self.may_join(first, second):
            return
        joined = sorted(self.of[first] + self.of[second], key=lambda p: p.head.start)
        self.of.update(dict.fromkeys(joined, joined))

    def leader(self, phrase: Phrase) -> Phrase:
        return self.of[phrase][0]


def find_clusters(
    parse: Parse, proposed: Iterable[Sequence[Span]] | None = None
) -> tuple[tuple[Span, ...], ...]:
    """Names, appositions and copulas, joined by a model's `proposed` clusters or else by rules."""
    phrases = find_phrases(parse)
    syntax = find_clauses(parse, phrases)
    groups = _Groups(phrases)
    _join_names(phrases, groups)
    for first, second in syntax.aliases:
        groups.join(first, second)

    if proposed is None:
        _join_repeated_nouns(parse, phrases, groups)
        for pronoun, antecedent in _resolve_pronouns(parse, syntax, groups):
            groups.join(pronoun, antecedent)
        _resolve_it(parse, syntax, groups)
    else:
        for cluster in proposed:
            heads = [head for span in cluster if (head := _head_within(parse, phrases, span))]
            for head in heads[1:]:
                groups.join(heads[0], head)

    clusters = (groups.of[phrase] for phrase in phrases if groups.leader(phrase) is phrase)
    return tuple(tuple(parse.span(p.head) for p in group) for group in clusters if len(group) > 1)


def _head_within(parse: Parse, phrases: list[Phrase], span: Span) -> Phrase | None:
    """The phrase that heads a model's mention; none for "Tom and Mia"."""
    inside = [p for p in phrases if span[0] <= parse.words[p.head.start].start < span[1]]
    head = next((p for p in inside if not p.possessive), inside[-1] if inside else None)
    joined = head and head is not inside[-1] and parse.tag(head.words.stop) == "CC"
    return None if joined else head


def _join_names(phrases: list[Phrase], groups: _Groups) -> None:
    """Joins equal names, and a part of a name to the only full name that has it."""
    first_use: dict[str, Phrase] = {}
    for phrase in phrases:
        if phrase.kind == "name":
            groups.join(first_use.setdefault(phrase.lemma, phrase), phrase)
    for name, phrase in first_use.items():
        fuller = [p for full, p in first_use.items() if full != name and name in full.split()]
        if len(fuller) == 1:
            groups.join(phrase, fuller[0])


def _join_repeated_nouns(parse: Parse, phrases: list[Phrase], groups: _Groups) -> None:
    """ "The cake" is the one cake so far, unless its modifiers set it apart."""

    def modifiers(phrase: Phrase) -> set[str]:
        return {parse.lower(p) for p in phrase.words[:-1] if parse.tag(p) != "DT"}

    nouns = [p for p in phrases if p.kind == "noun" and not is_side(p) and not is_time(p)]
    for place, phrase in enumerate(nouns):
        if parse.lower(phrase.start) not in ("the", "that", "this") or len(groups.of[phrase]) > 1:
            continue
        following = parse.words[phrase.words.stop : phrase.words.stop + 1]
        if any(w.head in phrase.head and w.dep in ("prep", "acl") for w in following):
            continue
        earlier = [p for p in nouns[:place] if (p.lemma, p.plural) == (phrase.lemma, phrase.plural)]
        matching = {groups.leader(p) for p in earlier if modifiers(phrase) <= modifiers(p)}
        if len(matching) == 1:
            groups.join(matching.pop(), phrase)


def _resolve_pronouns(parse: Parse, syntax: Syntax, groups: _Groups) -> list[tuple[Phrase, Phrase]]:
    """The most salient reading of all the "he" and "she" in which nobody changes sex.

    Names are not looked up in a list, so one pronoun is often settled only by a later one.
    """
    sexes: dict[Phrase, str] = {}
    for phrase in groups.of:
        if sex := sex_of(phrase.lemma.split()[0].rstrip(".")):
            sexes.setdefault(groups.leader(phrase), sex)

    mentions: list[tuple[Phrase, float]] = []
    beam: list[tuple[float, dict[Phrase, Phrase], dict[Phrase, str]]] = [(0.0, {}, sexes)]
    for clause in syntax.clauses:
        if clause.subject and parse.lower(clause.words.start) in ("who", "whose"):
            mentions.append((clause.subject, 0.6))
        for phrase in clause.phrases:
            sentence = parse.words[phrase.head.start].sentence
            mentions = [
                m for m in mentions if parse.words[m[0].head.start].sentence >= sentence - _MEMORY
            ]
            if phrase.kind == "pronoun" and (sex := sex_of(phrase.lemma)):
                extended = []
                for score, chosen, known in beam:
                    extended.append((score + math.log(1e-3), chosen, known))
                    options = _salience(parse, phrase, clause, mentions, chosen, groups)
                    for who, salience in options.items():
                        if known.get(who, sex) == sex:
                            # Someone already known to fit is likelier than a guess at a name.
                            fit = math.log(salience * (1.0 if who in known else 0.7))
                            own = groups.leader(phrase)
                            extended.append((score + fit, chosen | {own: who}, known | {who: sex}))
                beam = sorted(extended, key=lambda reading: -reading[0])[:_BEAM]
            if _takes_he_or_she(parse, phrase, groups):
                mentions.append((phrase, _prominence(phrase, clause, groups)))
    return list(beam[0][1].items())


def _takes_he_or_she(parse: Parse, phrase: Phrase, groups: _Groups) -> bool:
    animate = any(p.animate for p in groups.of[phrase])
    return not phrase.plural and (animate or acts_like_person(parse, phrase))


def _prominence(phrase: Phrase, clause: Clause, groups: _Groups) -> float:
    group = groups.of[phrase]
    if any(p.lemma in ANIMALS for p in group):
        return 0.05
    if clause.subject in group:
        return 1.0 if clause.main else 0.6
    if clause.subject and clause.subject.owner is phrase and not clause.subject.animate:
        return 0.6  # "Tom's shirt is blue" is about Tom
    if all(p.kind == "noun" for p in group):
        return 0.2 if phrase.lemma in PLAIN_PEOPLE else 0.1
    return 0.45 if phrase.kind == "pronoun" else 0.35


def _salience(
    parse: Parse,
    pronoun: Phrase,
    clause: Clause,
    mentions: list[tuple[Phrase, float]],
    chosen: dict[Phrase, Phrase],
    groups: _Groups,
) -> dict[Phrase, float]:
    def referent(phrase: Phrase) -> Phrase:
        return chosen.get(groups.leader(phrase), groups.leader(phrase))

    salience: dict[Phrase, float] = {}
    for mention, prominence in mentions:
        age = parse.words[pronoun.head.start].sentence - parse.words[mention.head.start].sentence
        who = referent(mention)
        is_someone = who.kind != "pronoun" or groups.names(who)
        if is_someone and groups.may_join(who, pronoun):  # "he is Tom" is not Sam
            salience[who] = max(salience.get(who, 0.0), prominence * _FADING**age)

    owned = next((p for p in clause.phrases if p.owner is pronoun), None)
    if owned:
        salience.pop(referent(owned), None)  # nobody is their own brother
    subject = referent(clause.subject) if clause.subject else None
    if subject in salience and clause.subject is not pronoun:
        is_object = (
            pronoun.lemma in ("him", "her") and not owned and parse.tag(pronoun.words.stop) != "CC"
        )
        if is_object or (owned and is_side(owned)):  # nobody stands behind themselves
            salience[subject] *= 0.03
        else:
            salience[subject] *= 2.0
    if clause.subject is pronoun:  # "he will pay Tom" is not Tom
        for phrase in clause.phrases:
            if phrase.kind == "name" and phrase not in groups.of[pronoun]:
                salience.pop(referent(phrase), None)
    return salience


def _resolve_it(parse: Parse, syntax: Syntax, groups: _Groups) -> None:
    """Ties "it" to a thing only if the last two sentences offer just one as subject or object."""
    things: list[Phrase] = []
    for clause in syntax.clauses:
        for phrase in clause.phrases:
            word = parse.words[phrase.head.start]
            if phrase.lemma in ("it", "its") and parse.lower(phrase.words.stop) not in ("is", "'s"):
                near = {
                    groups.leader(thing)
                    for thing in things
                    if parse.words[thing.head.start].sentence >= word.sentence - 1
                }
                if len(near) == 1:
                    groups.join(near.pop(), phrase)
            is_thing = phrase.lemma in ANIMALS or not any(p.animate for p in groups.of[phrase])
            is_singular = phrase.kind == "noun" and not phrase.plural
            if is_thing and is_singular and word.dep in ("nsubj", "dobj"):
                things.append(phrase)
