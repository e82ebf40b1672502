"""Noun phrases, and which of them owns which."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from data_pipelines.linguistics.lexicon import ANIMALS, PEOPLE, TIMES, may_be_person, word_set
from data_pipelines.records.analysis import Parse

_DETERMINERS = word_set("DT PDT")
_ADJECTIVES = word_set("JJ JJR JJS CD")
_SIDES = word_set("left right")


@dataclass(eq=False, slots=True)
class Phrase:
    """ "Tom's old dog Rex" is three phrases: "Tom", "old dog" (owned by the first) and "Rex"."""

    words: range
    head: range  # one word, or all the words of a name
    kind: Literal["name", "noun", "pronoun"]
    lemma: str
    plural: bool = False
    owner: Phrase | None = None  # by "'s" or a possessive pronoun
    of: Phrase | None = None
    possessive: bool = False  # whether it is another phrase's owner

    @property
    def start(self) -> int:
        """Where it begins, counting its owners."""
        return self.owner.start if self.owner else self.words.start

    @property
    def animate(self) -> bool:
        return self.kind == "name" or self.lemma in PEOPLE or self.lemma in ANIMALS


def find_phrases(parse: Parse) -> list[Phrase]:
    phrases: list[Phrase] = []
    place = 0
    while place < len(parse.words):
        previous = phrases[-1] if phrases else None
        gap = range(previous.words.stop, place) if previous else range(0)
        owned = previous is not None and _is_possessive(parse, previous, gap)
        phrase = _phrase_at(parse, place, owned)
        if phrase is None:
            place += 1
            continue
        if previous and owned:
            phrase.owner, previous.possessive = previous, True
        phrases.append(phrase)
        place = phrase.words.stop
    ending_at = {phrase.words.stop: phrase for phrase in phrases}
    for phrase in phrases:
        whole = ending_at.get(phrase.start - 1)
        if whole and not phrase.possessive and parse.lower(phrase.start - 1) == "of":
            whole.of = phrase
    return phrases


def is_side(phrase: Phrase) -> bool:
    """Whether it is a place, as in "on his left", and so cannot be a thing or a person."""
    return phrase.lemma in _SIDES or phrase.lemma in ("side", "front", "middle")


def is_time(phrase: Phrase) -> bool:
    return phrase.lemma in TIMES


def acts_like_person(parse: Parse, phrase: Phrase) -> bool:
    """True in "the waiter smiles", but not in "he holds a cucumber" or "a spider is painted"."""
    return may_be_person(phrase.lemma) and parse.words[phrase.head.start].dep == "nsubj"


def _is_possessive(parse: Parse, phrase: Phrase, gap: range) -> bool:
    if phrase.kind == "pronoun":
        return not gap and parse.tag(phrase.words.start) == "PRP$"
    return len(gap) == 1 and parse.tag(gap.start) == "POS"


def _phrase_at(parse: Parse, start: int, owned: bool) -> Phrase | None:
    if parse.tag(start) in ("PRP", "PRP$"):
        alone = range(start, start + 1)
        return Phrase(alone, alone, "pronoun", parse.lower(start))

    determined = owned or parse.tag(start) in _DETERMINERS
    first = start + (parse.tag(start) in _DETERMINERS)
    end, noun = first, None
    while end < len(parse.words):
        if _is_noun(parse, end, first, determined):
            noun = end
        else:
            may_go_on = noun is None or _leads_to_noun(parse, end, noun)
            if not (may_go_on and _is_modifier(parse, end, first, determined)):
                break
        end += 1
        if noun == end - 1 and _ends_at(parse, noun):
            break

    if noun is None and parse.tag(end) == "NNP":
        before = parse.lower(end - 1)
        if not (end > first and determined and (owned or may_be_person(before))):
            return _name_at(parse, start, end)
    if noun is None:
        if not (determined and end > first):
            return None
        noun = end - 1  # "the eldest", "her left", or a noun that was tagged as an adjective
    word = parse.words[noun]
    lemma = parse.lower(noun) if parse.lower(noun) in _SIDES else word.lemma
    return Phrase(range(start, noun + 1), range(noun, noun + 1), "noun", lemma, word.tag == "NNS")


def _name_at(parse: Parse, start: int, first: int) -> Phrase:
    end = first + 1
    while parse.tag(end) == "NNP":
        end += 1
    name = " ".join(parse.words[place].lemma for place in range(first, end))
    return Phrase(range(start, end), range(first, end), "name", name)


def _is_noun(parse: Parse, place: int, first: int, determined: bool) -> bool:
    tag, word = parse.tag(place), parse.lower(place)
    if word in TIMES and place > first and parse.tag(place - 1).startswith("NN"):
        return False  # "the dishes tonight"
    if word in PEOPLE and not tag.startswith(("NN", "PRP")):
        is_count = word == "one" and parse.words[place].dep == "nummod"
        return (determined or place > first) and not is_count
    return tag in ("NN", "NNS")


def _is_modifier(parse: Parse, place: int, first: int, determined: bool) -> bool:
    word, following = parse.words[place], parse.tag(place + 1)
    if word.tag in _ADJECTIVES:
        return True
    if word.tag == "NNP":  # a brand or a place: "a Nike cap"
        return determined and following in ("NN", "NNS") and word.dep == "compound"
    if word.tag.startswith("VB"):
        after_modifier = determined and (place == first or parse.tag(place - 1) != "CC")
        return (
            word.dep == "amod"
            or (after_modifier and word.tag != "VBZ")
            or (determined and place == first)
        )
    if word.tag.startswith("RB"):
        return determined and (following in _ADJECTIVES or parse.lower(place + 1) in _SIDES)
    joins_adjectives = parse.tag(place - 1) in _ADJECTIVES and following in _ADJECTIVES
    return word.tag in ("CC", ",") and place > first and joins_adjectives


def _leads_to_noun(parse: Parse, place: int, noun: int) -> bool:
    """Whether what seemed the head is one of several modifiers: "a navy blue coat"."""
    word = parse.words[place]
    return word.dep == "amod" and min(word.head, parse.words[noun].head) > place


def _ends_at(parse: Parse, noun: int) -> bool:
    """Taggers read "the man racing" and "the man smiles" as compounds."""
    following = parse.lower(noun + 1)
    return parse.lower(noun) in ("man", "woman", "person", "boy", "girl") and (
        following not in PEOPLE
    )
