"""Cuts sentences into clauses, each about one phrase, and notes which phrases rename each other.

Long-range attachments are a small parser's weakest output, so clauses are found from left to
right, by commas, conjunctions and verbs, and the parse settles only local choices.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from data_pipelines.linguistics.lexicon import ANIMALS, may_be_person, word_set
from data_pipelines.linguistics.phrases import Phrase, is_side, is_time
from data_pipelines.records.analysis import Parse

_BREAKS = frozenset(",;:()—–.!?")
_RELATIVES = word_set("who whom whose which")
_COPULAS = word_set("is was 's become becomes became")
_SUBORDINATORS = word_set("because while although though when whereas since until if so where")


@dataclass(slots=True)
class Clause:
    """A clause, or a part of one between commas: "in a red hat" is about whoever wears it."""

    words: range
    phrases: list[Phrase]
    subject: Phrase | None = None
    main: bool = False  # whether it brings in the subject of a main clause


@dataclass(slots=True)
class Syntax:
    clauses: list[Clause] = field(default_factory=list)
    aliases: list[tuple[Phrase, Phrase]] = field(default_factory=list)  # apposition and copulas

    def is_named(self, phrase: Phrase) -> bool:
        return phrase.kind == "name" or any(
            phrase in pair and "name" in (pair[0].kind, pair[1].kind) for pair in self.aliases
        )


def find_clauses(parse: Parse, phrases: list[Phrase]) -> Syntax:
    syntax = Syntax(aliases=list(_close_appositions(parse, phrases)))
    for _, places in groupby(range(len(parse.words)), lambda p: parse.words[p].sentence):
        clauses = list(_cut(parse, list(places), phrases))
        _find_subjects(parse, clauses, syntax)
        for clause in clauses:
            syntax.aliases.extend(_copula(parse, clause))
            syntax.clauses.extend(_split_off_description(parse, clause))
    return syntax


def _finite_verb(parse: Parse, clause: Clause) -> int | None:
    for place in clause.words:
        word = parse.words[place]
        if any(place in phrase.words for phrase in clause.phrases):
            continue
        if word.tag in ("VBZ", "VBP", "MD"):
            return place
        # Past tenses and participles look alike. "Seated by the window is Ann" opens with no verb.
        opens_sentence = place == 0 or parse.words[place - 1].sentence != word.sentence
        is_past = word.tag == "VBD" and word.dep != "acl"
        if not opens_sentence and (is_past or (word.tag in ("VBN", "VB") and word.dep == "ROOT")):
            return place
    return None


def _close_appositions(parse: Parse, phrases: list[Phrase]) -> Iterator[tuple[Phrase, Phrase]]:
    """ "his coach Dean", "a horse named Thunder"."""
    for noun, name in pairwise(phrases):
        if name.kind != "name" or noun.kind != "noun" or name.possessive or is_time(noun):
            continue
        between = parse.quote(range(noun.words.stop, name.words.start)).lower()
        after_preposition = parse.tag(noun.start - 1) in ("IN", "TO")
        new_clause = after_preposition and parse.words[name.head[-1]].dep.startswith("nsubj")
        could_be_named = noun.animate or may_be_person(noun.lemma)
        adjacent = not between and not is_side(noun) and (could_be_named or not new_clause)
        if adjacent or (between in ("named", "called") and could_be_named):
            yield noun, name


def _cut(parse: Parse, sentence: list[int], phrases: list[Phrase]) -> Iterator[Clause]:
    own = [phrase for phrase in phrases if sentence[0] <= phrase.words.start <= sentence[-1]]
    inside = {place for phrase in own for place in phrase.words}
    subjects = {
        phrase.start
        for phrase in own
        if parse.words[phrase.head[-1]].dep.startswith("nsubj") or phrase.lemma in ("he", "she")
    }
    start = sentence[0]
    for place in [*sentence, sentence[-1] + 1]:
        is_break = place > sentence[-1] or parse.lower(place) in _BREAKS
        if place not in inside and (is_break or _opens_clause(parse, place, subjects)):
            words = range(start, place)
            if any(parse.tag(word) != "CC" for word in words):
                yield Clause(words, [phrase for phrase in own if phrase.words.start in words])
                start = place + is_break
            elif is_break:
                start = place + 1


def _opens_clause(parse: Parse, place: int, subjects: set[int]) -> bool:
    word, tag = parse.lower(place), parse.tag(place)
    following = place + 1
    while parse.tag(following) == "RB":
        following += 1
    if word in _RELATIVES or tag == "WDT":
        return True
    if tag == "CC":
        return following in subjects or parse.tag(following).startswith(("VB", "MD"))
    return (word in _SUBORDINATORS or parse.words[place].dep == "mark") and following in subjects


def _find_subjects(parse: Parse, clauses: list[Clause], syntax: Syntax) -> None:
    current: Phrase | None = None  # the subject that the next bare verb belongs to
    previous: Clause | None = None
    for clause in clauses:
        opener = parse.lower(clause.words.start)
        verb = _finite_verb(parse, clause)
        own = _own_subject(parse, clause, verb, may_invert=current is None)
        last = _closing_phrase(previous) if previous else None
        topic = previous.subject if previous else None

        if previous and (opener in _RELATIVES or parse.tag(clause.words.start) == "WDT"):
            clause.subject = _antecedent(parse, previous, personal=opener.startswith("who"))
            if opener == "whose" and clause.phrases and clause.phrases[0].animate:
                clause.phrases[0].of, clause.subject = clause.subject, clause.phrases[0]
            if opener == "who" and current and (rest := _resumed(parse, clause, verb)):
                clauses.insert(clauses.index(clause) + 1, rest)
        elif (
            own
            and verb is None
            and topic
            and (renamed := _renamed(parse, own, last, topic, syntax))
        ):
            syntax.aliases.append((renamed, own))
            clause.subject = own
        elif own and (verb is not None or own.animate or current is None):
            clause.subject = current = own
            clause.main = opener not in _SUBORDINATORS and opener != "that"
        elif verb is not None:
            joined = previous is not None and previous.words.stop == clause.words.start
            clause.subject = topic if joined and parse.tag(clause.words.start) == "CC" else current
        elif topic and last and last.kind == "name" and _is_introduced(parse, last):
            clause.subject = last
        elif parse.tag(clause.words.start) != "CC" or parse.tag(clause.words.start + 1) not in (
            "IN",
            "TO",
        ):
            clause.subject = topic
        else:  # ", and to his right, ..." opens a new main clause
            current = None
        previous = clause

    # Whatever comes before its subject ("Behind her, Tom ...") is about that subject.
    following = None
    for clause in reversed(clauses):
        clause.subject = following = clause.subject or following


def _own_subject(parse: Parse, clause: Clause, verb: int | None, may_invert: bool) -> Phrase | None:
    whole = [p for p in clause.phrases if not (p.possessive or is_time(p) or is_side(p))]
    for phrase in whole:
        before = range(clause.words.start, phrase.start)
        if verb is not None and phrase.start > verb:
            break
        if not before:
            return phrase
        governed = parse.tag(before[-1]).startswith(("IN", "TO", "VB", "RP"))
        if parse.words[before[-1]].dep == "mark" or parse.lower(before[-1]) in _SUBORDINATORS:
            return phrase
        opens = all(parse.tag(place) in ("CC", "RB", "NN") for place in before)
        is_subject = parse.words[phrase.head[-1]].dep.startswith("nsubj")
        if not governed and (opens or is_subject or (may_invert and phrase.animate)):
            return phrase
    if verb is None:
        return None
    # "On his left stands Tom", "there is a man".
    lead = [p for p in range(clause.words.start, verb) if parse.tag(p) not in ("CC", "RB")]
    if may_invert or (lead and parse.tag(lead[0]) in ("IN", "TO", "EX")):
        return next((phrase for phrase in whole if phrase.start > verb), None)
    return None


def _closing_phrase(clause: Clause) -> Phrase | None:
    last = clause.phrases[-1] if clause.phrases else None
    return last if last and last.words.stop == clause.words.stop else None


def _is_introduced(parse: Parse, name: Phrase) -> bool:
    """A landmark ("behind Tom, smiling") is not what the following words describe."""
    return parse.tag(name.start - 1) not in ("IN", "TO")


def _antecedent(parse: Parse, previous: Clause, personal: bool) -> Phrase | None:
    last = _closing_phrase(previous)
    if last and (not personal or last.animate or may_be_person(last.lemma)):
        return last if last.kind != "pronoun" else previous.subject
    for phrase in reversed(previous.phrases):
        if phrase.animate and phrase.kind == "noun" and not phrase.possessive:
            return phrase
    return previous.subject


def _resumed(parse: Parse, clause: Clause, verb: int | None) -> Clause | None:
    """Cuts "who wears a hat is Tom" before "is", where the main clause goes on."""
    for phrase in clause.phrases:
        place = phrase.start - 1
        if verb is not None and place > verb + 1 and parse.lower(place) == "is":
            rest = Clause(
                range(place, clause.words.stop), [p for p in clause.phrases if p.start > place]
            )
            clause.words = range(clause.words.start, place)
            clause.phrases = [p for p in clause.phrases if p.start < place]
            return rest
    return None


def _renamed(
    parse: Parse, own: Phrase, last: Phrase | None, topic: Phrase, syntax: Syntax
) -> Phrase | None:
    """What a verbless phrase between commas stands in apposition to."""
    if own.kind == "pronoun" or own.plural:
        return None
    if syntax.is_named(own):
        options = [p for p in (last, topic) if p and p.kind == "noun" and not syntax.is_named(p)]
        beings = (p for p in options if p.animate or may_be_person(p.lemma))
        return next((phrase for phrase in beings if not phrase.plural), None)
    # "Tom, a vet" and "Tom, owner of the shop", but not "Tom, red cap".
    is_title = own.owner or parse.tag(own.start) == "DT" or own.animate or may_be_person(own.lemma)
    if is_title and last and last.animate and last.kind != "pronoun":
        return last
    return topic if own.animate and topic.animate else None


def _copula(parse: Parse, clause: Clause) -> Iterator[tuple[Phrase, Phrase]]:
    """ "The man in grey is Tim", "he was a lifeguard", "her name is Mia"."""
    subject = clause.subject
    if subject is None or subject.plural or subject.lemma in ("it", "they"):
        return
    if subject.lemma == "name":
        subject = subject.owner or subject.of or subject
    for phrase in clause.phrases:
        if phrase.possessive or phrase.kind == "pronoun" or phrase.plural or phrase is subject:
            continue
        verb = phrase.start - 1
        while parse.tag(verb) == "RB" and parse.words[verb].dep != "neg":
            verb -= 1
        verb -= phrase.kind == "name" and parse.lower(verb) in ("named", "called")
        works_as = parse.lower(verb) == "as" and parse.lower(verb - 1).startswith("work")
        if verb not in clause.words or not (parse.lower(verb) in _COPULAS or works_as):
            continue
        if parse.lower(verb - 1) in ("this", "that", "it", "there") and verb - 1 > subject.start:
            continue  # "he thinks this is the best day"
        determined = phrase.owner or parse.tag(phrase.start) == "DT"
        is_being = subject.animate or may_be_person(subject.lemma) or phrase.animate
        if (
            is_being
            and (phrase.kind == "name" or determined)
            and not (is_side(phrase) or _is_degree(parse, phrase))
        ):
            yield subject, phrase


def _is_degree(parse: Parse, phrase: Phrase) -> bool:
    """As in "is a little afraid", which renames nobody."""
    return parse.lower(phrase.start + 1) in ("little", "bit", "lot") and not phrase.animate


def _split_off_description(parse: Parse, clause: Clause) -> Iterator[Clause]:
    """In "he looks at the woman in red", the last words are about the woman."""
    verb = _finite_verb(parse, clause)
    for phrase in clause.phrases:
        after = phrase.words.stop
        is_other = phrase.kind == "noun" and phrase.animate and phrase is not clause.subject
        described = parse.lower(after) in ("in", "with") or parse.tag(after) == "VBG"
        if not (is_other and described and after in clause.words) or phrase.lemma in ANIMALS:
            continue
        if verb is not None and verb < after and parse.words[after].head in phrase.head:
            inner = [p for p in clause.phrases if p.start < after]
            yield Clause(range(clause.words.start, after), inner, clause.subject, clause.main)
            yield Clause(range(after, clause.words.stop), clause.phrases[len(inner) :], phrase)
            return
    yield clause
