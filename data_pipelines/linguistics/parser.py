"""Runs spaCy, and turns its documents into plain parses.

spaCy's small models misparse unusual names ("Rory wears sunglasses" as one noun) and bare noun
phrases ("tie" as a verb). So the parser is shown an easier text with the same words in the same
places: every name is "John", and a query is the object of "Look at".
"""

import io
import logging
import re
import urllib.request
import zipfile
from collections.abc import Collection, Iterator, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import spacy
from spacy.lang.en.stop_words import STOP_WORDS
from spacy.language import Language
from spacy.tokens import Doc

from data_pipelines.common.hub import converted_once
from data_pipelines.errors import UserError
from data_pipelines.linguistics.lexicon import PEOPLE, TIMES, word_set
from data_pipelines.records.analysis import Parse, Span, Word

log = logging.getLogger(__name__)

_WORD = re.compile(
    r"""(?i:mrs?|ms|dr|prof)\.
    | \w+(?=(?i:n't)\b) | (?i:n't|'s|'re|'ve|'ll|'d|'m)\b | \b(?i:can)(?=(?i:not)\b)
    | \d+(?:[.:,]\d+)+
    | [\w\u0300-\u036f]+(?:(?:-|'(?=\w{3}))[\w\u0300-\u036f]+)*
    | \S""",
    re.VERBOSE,
)
_STRAIGHT_QUOTES = str.maketrans("‘’ʼ`“”", "''''\"\"")
_SENTENCE_ENDS = frozenset(".!?;。")
_CARRIER = ("Look", "at")
_AFTER_A_NAME = word_set("'s is was has had does will can must and who")
_NOT_NAMES = TIMES | word_set("left right far farthest furthest closest nearest leftmost rightmost")
_SECONDS_OF_SILENCE = 30
_BATCH = 32  # larger batches leave the processor's cache, and are slower


class _Token(NamedTuple):
    text: str
    span: Span
    opens_sentence: bool


class Parser:
    def __init__(self, model: str) -> None:
        self._nlp = _load(model)

    def stories(self, texts: Sequence[str]) -> Iterator[Parse]:
        tokens = [_tokenize(text) for text in texts]
        names = [_story_names(story) for story in tokens]
        return self._parse(texts, tokens, names, carrier=())

    def queries(self, texts: Sequence[str], stories: Sequence[Parse]) -> Iterator[Parse]:
        """`stories` holds each query's story, which tells names from words in any letter case."""
        tokens = [
            _recase(_tokenize(text), story) for text, story in zip(texts, stories, strict=True)
        ]
        names = [{token.text for token in query if _is_capitalised(token.text)} for query in tokens]
        return self._parse(texts, tokens, names, _CARRIER)

    def _parse(
        self,
        texts: Sequence[str],
        tokens: Sequence[list[_Token]],
        names: Sequence[Collection[str]],
        carrier: tuple[str, ...],
    ) -> Iterator[Parse]:
        docs = (
            Doc(
                self._nlp.vocab,
                words=[*carrier, *("John" if t.text in known else t.text for t in text)],
                sent_starts=[place == 0 for place in range(len(carrier))]
                + [t.opens_sentence for t in text],
            )
            for text, known in zip(tokens, names, strict=True)
        )
        parsed = self._nlp.pipe(docs, batch_size=_BATCH * (8 if carrier else 1))
        for text, own, known, doc in zip(texts, tokens, names, parsed, strict=True):
            yield Parse(text, _with_verbs_mended(list(_words(own, known, doc, len(carrier)))))


def _load(model: str) -> Language:
    try:
        official = re.fullmatch(r"en_core_web_(sm|md|lg)", model)
        missing = official and not spacy.util.is_package(model) and not Path(model).exists()
        nlp = spacy.load(_download(model) if missing else model, exclude=["ner", "senter"])
    except (OSError, ValueError, HTTPException, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot load the spaCy model {model!r} ({str(error)[:200]}). Install it with `python "
            "-m spacy download en_core_web_sm` (or conda-forge's spacy-model-en_core_web_sm), or "
            "name a model's folder with --spacy_model DIR or --config.data.spacy_model=DIR."
        ) from error
    if not {"tagger", "parser", "lemmatizer"} <= set(nlp.pipe_names):
        raise UserError(
            f"The spaCy model {model!r} lacks a tagger, parser or lemmatizer. Use en_core_web_sm."
        )
    return nlp


def _download(model: str) -> Path:
    """Into the cache, since spaCy's own downloader needs pip and may wait for ever."""
    name = f"{model}-{spacy.util.get_minor_version(spacy.about.__version__)}.0"

    def unpack(folder: Path) -> None:
        log.info("Downloading the spaCy model %s", name)
        url = f"{spacy.about.__download_url__}/{name}/{name}-py3-none-any.whl"
        with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response:
            zipfile.ZipFile(io.BytesIO(response.read())).extractall(folder)

    return converted_once(name, "spaCy", unpack) / model / name


def _tokenize(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    ended = True
    for match in _WORD.finditer(text.translate(_STRAIGHT_QUOTES)):
        opens = not tokens or (ended and match[0][0].isalnum())
        tokens.append(_Token(match[0], match.span(), opens))
        ended = match[0] in _SENTENCE_ENDS or (ended and not opens)
    return tokens


def _is_capitalised(word: str) -> bool:
    """True of "Mia" and "Spider-Man", but not of "I", "TV", "T-shirt" or "Friday"."""
    return (
        word[0].isupper()
        and word[1:2] != "-"
        and not word.isupper()
        and word.lower() not in _NOT_NAMES
    )


def _story_names(tokens: list[_Token]) -> set[str]:
    """Capitalised words, less those that may owe their capital to opening a sentence."""
    written = {token.text for token in tokens}
    names = set()
    for place, token in enumerate(tokens):
        if not _is_capitalised(token.text):
            continue
        word = token.text.lower()
        following = tokens[place + 1].text if place + 1 < len(tokens) else ""
        if not token.opens_sentence and tokens[place - 1].text not in "\"':;,":
            names.add(token.text)
        elif word not in STOP_WORDS and word not in PEOPLE and word not in written:
            verb_follows = following.endswith("s") and following not in STOP_WORDS
            aside_follows = following == "," and not word.endswith(("ly", "ing", "ed", "by"))
            if following in _AFTER_A_NAME or verb_follows or aside_follows:
                names.add(token.text)
    return names


def _recase(tokens: list[_Token], story: Parse) -> list[_Token]:
    """A query as one sentence in lower case, but for its names."""
    names = {word.lemma for word in story.words if word.tag == "NNP"}
    ordinary = {word.lemma for word in story.words if word.tag != "NNP"} | STOP_WORDS
    # Capitals mark names only if the writer left some words without them.
    cased = any(token.text[0].islower() and token.text not in STOP_WORDS for token in tokens)
    recased = []
    for place, token in enumerate(tokens):
        word = token.text.lower()
        marked = _is_capitalised(token.text) and cased and place > 0
        owns = place + 1 < len(tokens) and tokens[place + 1].text.lower() == "'s"
        if word in names:
            is_name = marked or owns or word not in ordinary
        else:
            opens_as_owner = place == 0 and owns and word not in ordinary and word not in PEOPLE
            is_name = (marked and word not in STOP_WORDS) or opens_as_owner
        recased.append(_Token(word.capitalize() if is_name else word, token.span, False))
    return recased


def _words(tokens: list[_Token], names: Collection[str], doc: Doc, skipped: int) -> Iterator[Word]:
    sentence = 0
    for place, (token, parsed) in enumerate(zip(tokens, doc[skipped:], strict=True)):
        sentence += token.opens_sentence and place > 0
        lemma, tag = parsed.lemma_.lower(), parsed.tag_
        word = token.text.lower()
        if token.text in names or (
            tag == "NNP" and _is_capitalised(token.text) and word not in PEOPLE
        ):
            lemma, tag = word, "NNP"
        elif tag.startswith("NNP"):
            tag = tag.replace("P", "")
        elif tag.startswith("PRP"):
            lemma = word
        head = parsed.head.i - skipped
        dep = parsed.dep_ if head >= 0 else "ROOT"
        yield Word(*token.span, lemma, tag, dep, head if head >= 0 else place, sentence)


def _with_verbs_mended(words: list[Word]) -> tuple[Word, ...]:
    """Retags the plural nouns that must be verbs: "Mia kneels", "Mia, in red, kneels"."""
    with_verb = {w.sentence for w in words if w.tag in ("VBZ", "VBP", "VBD", "MD")}
    for place in range(1, len(words)):
        word, before = words[place], words[place - 1]
        is_brand = place > 1 and words[place - 2].tag in ("DT", "IN", "VBG", "VBZ")
        after_name = before.tag == "NNP" and not is_brand
        after_aside = before.tag == "," and word.sentence not in with_verb
        if word.tag == "NNS" and (after_name or after_aside):
            words[place] = word._replace(tag="VBZ")
    return tuple(words)
