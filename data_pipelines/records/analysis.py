"""The parses, coreference clusters and links of a story and its queries, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

Span = tuple[int, int]  # characters, end excluded

RULES_VERSION = 5  # part of the prepared data's cache key: raise it when any output changes


class Word(NamedTuple):
    start: int
    end: int
    lemma: str  # in lower case
    tag: str  # Penn Treebank; names, and only names, are NNP
    dep: str
    head: int  # the governing word's place; a root points at itself
    sentence: int


@dataclass(frozen=True, slots=True)
class Parse:
    """A dependency parse. A hyphenated compound is one word."""

    text: str
    words: tuple[Word, ...]

    def span(self, places: range) -> Span:
        return self.words[places[0]].start, self.words[places[-1]].end

    def quote(self, places: range) -> str:
        return self.text[slice(*self.span(places))] if places else ""

    def lower(self, place: int) -> str:
        """The word as written, in lower case; empty beyond either end."""
        if not 0 <= place < len(self.words):
            return ""
        return self.text[self.words[place].start : self.words[place].end].lower()

    def tag(self, place: int) -> str:
        return self.words[place].tag if 0 <= place < len(self.words) else ""

    def to_json(self) -> list[Any]:
        return [self.text, [list(word) for word in self.words]]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Parse:
        text, words = stored
        return cls(text, tuple(Word(*word) for word in words))


@dataclass(frozen=True, slots=True)
class QueryAnalysis:
    parse: Parse
    head: Span  # in the query
    mentions: tuple[Span, ...]  # in the story; none where the link is unsure


@dataclass(frozen=True, slots=True)
class StoryAnalysis:
    parse: Parse
    clusters: tuple[tuple[Span, ...], ...]  # the head words of mentions that corefer
    queries: tuple[QueryAnalysis, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "parse": self.parse.to_json(),
            "clusters": self.clusters,
            "queries": [[q.parse.to_json(), q.head, q.mentions] for q in self.queries],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> StoryAnalysis:
        queries = (
            QueryAnalysis(Parse.from_json(parse), (head[0], head[1]), _spans(mentions))
            for parse, head, mentions in stored["queries"]
        )
        clusters = map(_spans, stored["clusters"])
        return cls(Parse.from_json(stored["parse"]), tuple(clusters), tuple(queries))


def _spans(pairs: list[list[int]]) -> tuple[Span, ...]:
    return tuple((start, end) for start, end in pairs)
