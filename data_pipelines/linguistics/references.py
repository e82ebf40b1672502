"""What a query asks for: its head entity, whose that is, and what else is said of it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from data_pipelines.linguistics.lexicon import may_be_person
from data_pipelines.linguistics.phrases import Phrase, find_phrases, is_side
from data_pipelines.records.analysis import Parse


@dataclass(frozen=True)
class Reference:
    """In "the boss of the man who cannot swim", the head is "boss" and the owner is the rest."""

    parse: Parse
    words: range
    head: Phrase
    name: Phrase | None  # its own: "Bruce's enemy Brandon"
    owner: Reference | None
    others: tuple[Phrase, ...]  # names of other people: "the man behind Mia"

    @property
    def text(self) -> str:
        return self.parse.quote(self.words)

    @property
    def own_words(self) -> list[int]:
        return [p for p in self.words if not (self.owner and p in self.owner.words)]


def find_reference(parse: Parse) -> Reference | None:
    """None only for a query without words."""
    if not any(character.isalnum() for character in parse.text):
        return None
    words = range(len(parse.words))
    phrases = find_phrases(parse)
    if not any(not phrase.possessive for phrase in phrases):
        root = next(place for place in words if parse.words[place].head == place)
        head = range(root, root + 1)
        phrases = [Phrase(head, head, "noun", parse.words[root].lemma)]
    return _reference(parse, words, phrases)


def _reference(parse: Parse, words: range, phrases: list[Phrase]) -> Reference:
    phrases = [phrase for phrase in phrases if phrase.words.start in words]
    head = _head(parse, phrases)
    following = phrases[phrases.index(head) + 1 :]
    name = head if head.kind == "name" else _apposed_name(parse, head, following)

    owner = None
    if head.owner and head.owner.kind != "pronoun":
        owner = _reference(parse, range(head.start, head.owner.words.stop), phrases)
    elif head.of and head.of in following and (head.of.animate or may_be_person(head.of.lemma)):
        owner = _reference(parse, range(head.of.start, words.stop), phrases)

    others = tuple(
        phrase
        for phrase in phrases
        if phrase.kind == "name" and phrase is not name
        if not (owner and phrase.words.start in owner.words)
    )
    return Reference(parse, words, head, name, owner, others)


def _head(parse: Parse, phrases: list[Phrase]) -> Phrase:
    """The first whole phrase, passing over "Tom and" in "Tom and Mia's son"."""
    for phrase, following in pairwise(phrases):
        shares = phrase.kind == "name" and parse.tag(phrase.words.stop) == "CC"
        fronted_place = is_side(phrase) and parse.tag(phrase.start - 1) == "IN"
        if not (phrase.possessive or fronted_place or (shares and following.possessive)):
            return phrase
    return phrases[-1]


def _apposed_name(parse: Parse, head: Phrase, following: list[Phrase]) -> Phrase | None:
    """Brandon in "his enemy Brandon", but not Mia in "the person Mia wants to thank"."""
    if not following or following[0].kind != "name" or following[0].possessive:
        return None
    name = following[0]
    between = parse.quote(range(head.words.stop, name.words.start)).lower()
    rest = range(name.words.stop, len(parse.words))
    opener = next((place for place in rest if parse.tag(place) != "RB"), None)
    is_subject = opener is not None and (
        parse.tag(opener) in ("VBZ", "VBD", "VBP", "VBN", "VB", "MD", "NNS", "CC")
    )
    return name if between in (",", "named", "called") or not (between or is_subject) else None
