"""A query and its story as one sequence of tokens, and spans of it as the network takes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer

from data_pipelines.common.hub import pretrained_tokenizer

Array = Any  # NumPy's or JAX's

OTHER, QUERY, STORY = range(3)
_PLAIN_MARKS = str.maketrans("’‘`´“”\t\r\u00a0", "''''\"\"   ")


class Stretch(NamedTuple):
    """Tokens of a passage; `last` is among them."""

    first: int
    last: int


class Spans(NamedTuple):
    """Mentions, then clues, then padding."""

    first: Int[Array, "*batch spans"]
    last: Int[Array, "*batch spans"]
    is_mention: Bool[Array, "*batch spans"]
    is_clue: Bool[Array, "*batch spans"]
    in_query: Bool[Array, "*batch spans"]
    likeness: Int[Array, "*batch spans spans"]  # 1 if two share a word, and 2 if they share all


@dataclass(frozen=True)
class Passage:
    texts: tuple[str, str, str]  # by part
    ids: Int[np.ndarray, " tokens"]
    parts: Int[np.ndarray, " tokens"]
    offsets: Int[np.ndarray, "tokens 2"]  # characters of the token's part

    def padded(self, length: int) -> tuple[Int[Array, " length"], Bool[Array, " length"]]:
        return np.pad(self.ids, (0, length - len(self.ids))), np.arange(length) < len(self.ids)

    def stretch(self, part: int, start: int, end: int) -> Stretch | None:
        inside = (self.parts == part) & (self.offsets[:, 0] < end) & (self.offsets[:, 1] > start)
        return Stretch(*np.flatnonzero(inside)[[0, -1]].tolist()) if inside.any() else None

    def characters(self, stretch: Stretch) -> tuple[int, int]:
        return int(self.offsets[stretch.first, 0]), int(self.offsets[stretch.last, 1])

    def text(self, stretch: Stretch) -> str:
        return self.texts[self.parts[stretch.first]][slice(*self.characters(stretch))]

    def spans(self, mentions: Sequence[Stretch], clues: Sequence[Stretch], slots: int) -> Spans:
        stretches = [*mentions, *clues]
        first, last = np.array([*stretches, *[(0, 0)] * (slots - len(stretches))], np.int32).T
        words = [set(re.findall(r"\w+", self.text(mention).casefold())) for mention in mentions]
        likeness = np.zeros((slots, slots), np.int32)
        likeness[: len(words), : len(words)] = [
            [bool(a & b) + (a == b) for b in words] for a in words
        ]
        is_mention = np.arange(slots) < len(mentions)
        is_clue = ~is_mention & (np.arange(slots) < len(stretches))
        return Spans(first, last, is_mention, is_clue, self.parts[first] == QUERY, likeness)


class PassageTokenizer:
    def __init__(self, source: str) -> None:
        self._tokenizer: Tokenizer = pretrained_tokenizer(source)
        self._tokenizer.encode_special_tokens = True  # a "</s>" in a story is only text
        self._tokenizer.post_processor = None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        start, self._end = map(self._tokenizer.token_to_id, ("<s>", "</s>"))
        self._opening = [start, *self._tokenizer.encode("Who is").ids]
        self._between = [*self._tokenizer.encode("?").ids, self._end, self._end]

    def __call__(self, query: str, story: str) -> Passage:
        """ "Who is QUERY?" and then the story, as SQuAD's head was trained."""
        rows = [
            *((token, OTHER, 0, 0) for token in self._opening),
            *self._rows(query.rstrip(" .?!\n"), QUERY),
            *((token, OTHER, 0, 0) for token in self._between),
            *self._rows(story.rstrip(), STORY),
            (self._end, OTHER, 0, 0),
        ]
        table = np.array(rows, np.int32)
        return Passage(("", query, story), table[:, 0], table[:, 1], table[:, 2:])

    def _rows(self, text: str, part: int) -> list[tuple[int, int, int, int]]:
        """Words are spelled alike wherever they stand: after one space, whatever came before."""
        if sum(map(str.isupper, text)) > 2 * sum(map(str.islower, text)):  # capitals say nothing
            text = "".join(character.lower()[0] for character in text)
        rows = []
        for word in re.finditer(r"\S+|\n(?=[^\S\n]*\S)", text.translate(_PLAIN_MARKS)):
            space = word[0] != "\n"
            tokens = self._tokenizer.encode(" " * space + word[0])
            for token, (start, end) in zip(tokens.ids, tokens.offsets, strict=True):
                at = word.start() - space
                rows.append((token, part, at + max(start, space), at + end))
        return rows
