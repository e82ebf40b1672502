"""The same story under other names, in other letter case, or typed with less care."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from data_pipelines.corpus.labels import PEOPLE
from data_pipelines.corpus.markup import MarkedStory, MarkedText, Span

_PIECE = re.compile(r"[^\W\d_]+|.", re.S)


class Variation:
    def __init__(self, stories: Sequence[MarkedStory]) -> None:
        texts = (story.words.text for story in stories if story.style != "chat")
        self._common = {word for text in texts for word in _PIECE.findall(text) if word.islower()}
        pools = defaultdict(set)
        for story in stories:
            for name, kind in self._names(story):
                pools[kind].add(name)
        self._pools = {kind: sorted(names) for kind, names in pools.items()}

    def __call__(self, story: MarkedStory, rng: np.random.Generator) -> MarkedStory:
        names = dict(reversed(list(self._names(story)))) if rng.random() < 0.7 else {}
        swaps = {name: str(rng.choice(self._pools[kind])) for name, kind in names.items()}
        if len(set(swaps.values())) < len(swaps):
            swaps = {}
        swaps |= {old.lower(): new.lower() for old, new in swaps.items()}

        def retyped(marked: MarkedText, lower: float) -> MarkedText:
            case = str.lower if rng.random() < lower else str
            dropped = ".,;:" if rng.random() < 0.03 else ""
            return _rewritten(marked, lambda x: "" if x in dropped else case(swaps.get(x, x)))

        queries = tuple(replace(query, words=retyped(query.words, 0.15)) for query in story.queries)
        return replace(story, words=retyped(story.words, 0.08), queries=queries)

    def _names(self, story: MarkedStory) -> Iterator[tuple[str, str]]:
        """Each word of a person's name, and the kind of name that could take its place."""
        mentions = (span for span in story.words.mentions if len(span.ids) == 1)
        for span in sorted(mentions, key=lambda span: span.start - span.end):  # full names first
            category = story.cast[span.ids[0]].category
            for place, word in enumerate(story.words.text[span.start : span.end].split()):
                is_name = word.isalpha() and word.istitle() and word.lower() not in self._common
                if is_name and len(word) > 2 and category in PEOPLE:
                    yield word, "surname" if place else category


def _rewritten(marked: MarkedText, rewrite: Callable[[str], str]) -> MarkedText:
    old = _PIECE.findall(marked.text)
    new = list(map(rewrite, old))
    before, after = (np.cumsum([0, *map(len, pieces)]) for pieces in (old, new))

    def moved(spans: tuple[Span, ...]) -> tuple[Span, ...]:
        ends = (np.interp([span.start, span.end], before, after).astype(int) for span in spans)
        return tuple(
            replace(span, start=int(start), end=int(end))
            for span, (start, end) in zip(spans, ends, strict=True)
        )

    return MarkedText("".join(new), moved(marked.mentions), moved(marked.clues))
