"""Texts to tokens, and character spans to the tokens that they cover."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ml_collections import ConfigDict
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from data_pipelines.batching.directions import swap_sides
from data_pipelines.common.hub import pretrained_tokenizer
from data_pipelines.common.limits import MOST_TOKENS, text_problem
from data_pipelines.errors import UserError
from data_pipelines.records.analysis import Span
from data_pipelines.records.scenes import Query, Scene, Story

# Values of `Tokens.entities`. Mention k of the head entity is FIRST_MENTION + k.
NO_ENTITY, HEAD_ENTITY, FIRST_MENTION = 0, 1, 2

_TEXTS_KEPT = 2**16  # all of SK-VG's, so that an epoch tokenizes nothing again


class Tokens(NamedTuple):
    ids: list[int]
    entities: list[int]


class _Text(NamedTuple):
    ids: list[int]
    starts: Sequence[int]  # of each token, in characters
    ends: Sequence[int]


def load_tokenizer(name: str, scenes: Iterable[Scene], most_words: int = 30522) -> Tokenizer:
    """A pretrained tokenizer or, for the name "words", the commonest words of these scenes."""
    if name != "words":
        return pretrained_tokenizer(name)
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    texts = {"Query: Knowledge: left right."}
    for scene in scenes:
        texts.update(scene.texts(), map(swap_sides, scene.texts()))
    counts = Counter(
        word
        for text in texts
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
    )
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[: most_words - len(special)]
    words = special + sorted(commonest)
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    return tokenizer


class TextEncoder:
    """Lays a story and its queries out as a model reads them: apart, or as one prompt a query.

    Pieces are tokenized on their own and then joined. BERT's tokenizer breaks at every space
    and punctuation mark, so that gives the tokens of the joined text.
    """

    def __init__(self, tokenizer: Tokenizer, config: ConfigDict) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a "[SEP]" in a story is only text
        self.tokenizer = tokenizer
        self._prompt = config.prompt
        self._reads_story = config.text != "q"
        self._reads_links = config.text == "qks"
        vocabulary = tokenizer.get_vocab()
        self._start, self._end = [vocabulary["[CLS]"]], [vocabulary["[SEP]"]]
        self._encode = lru_cache(_TEXTS_KEPT)(self._tokenize)
        self._query_label, self._story_label, self._stop = (
            self._encode(text).ids for text in ("Query:", "Knowledge:", ".")
        )

    def __call__(self, story: Story) -> tuple[list[int], list[Tokens]]:
        """The story's own ids, if it is read apart from the queries, and each query's tokens."""
        told = story.text if self._reads_story else ""
        knowledge = self._encode(told)
        _check_length("story", told, len(knowledge.ids))
        queries = [self._query(query, knowledge) for query in story.queries]
        apart = self._reads_story and not self._prompt
        return (self._start + knowledge.ids + self._end if apart else []), queries

    def length_problem(self, story: str, query: str) -> str | None:
        texts = {"story": story if self._reads_story else "", "query": query}
        problems = (
            text_problem(kind, text, len(self._encode(text).ids))
            for kind, text in texts.items()
            if len(text.encode()) > MOST_TOKENS[kind]  # a token takes at least a byte
        )
        return "; ".join(filter(None, problems)) or None

    def _query(self, query: Query, knowledge: _Text) -> Tokens:
        asked = self._encode(query.text)
        _check_length("query", query.text, len(asked.ids))
        entities = [HEAD_ENTITY] * len(asked.ids)
        if self._reads_links and query.head:
            # A head made only of characters that the tokenizer drops leaves the whole query.
            head = _mark(asked, [query.head], HEAD_ENTITY)
            entities = head if any(head) else entities
        pieces: list[Tokens | list[int]] = [Tokens(asked.ids, entities)]
        if self._prompt:
            pieces = [self._query_label, *pieces, self._stop_after(asked.ids)]
            if knowledge.ids:
                mentions = query.mentions if self._reads_links else ()
                told = Tokens(knowledge.ids, _mark(knowledge, mentions, FIRST_MENTION))
                pieces += [self._story_label, told, self._stop_after(knowledge.ids)]
        joined = Tokens([], [])
        for piece in (self._start, *pieces, self._end):
            ids, marks = piece if isinstance(piece, Tokens) else (piece, [NO_ENTITY] * len(piece))
            joined.ids.extend(ids)
            joined.entities.extend(marks)
        return joined

    def _stop_after(self, ids: list[int]) -> list[int]:
        return [] if ids[-1:] == self._stop else self._stop

    def _tokenize(self, text: str) -> _Text:
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        starts, ends = (array("i", [span[side] for span in encoding.offsets]) for side in (0, 1))
        return _Text(encoding.ids, starts, ends)


def _mark(text: _Text, spans: Sequence[Span], first: int) -> list[int]:
    """Gives the tokens that overlap span k the number `first + k`."""
    marks = [NO_ENTITY] * len(text.ids)
    for number, (start, end) in enumerate(spans, first):
        for place in range(bisect_right(text.ends, start), bisect_left(text.starts, end)):
            marks[place] = number
    return marks


def check_texts(story: str, queries: Sequence[str]) -> None:
    """What can be refused before a tokenizer is loaded."""
    _check_length("story", story)
    for query in queries:
        if not query.strip():
            raise UserError("A query is empty.")
        _check_length("query", query)


def _check_length(kind: str, text: str, tokens: int | None = None) -> None:
    if problem := text_problem(kind, text, tokens):
        raise UserError(f"{problem}: {text[:60]!r}...")
