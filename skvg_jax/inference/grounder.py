"""Grounding on one photo at a time, from Python."""

import hashlib
import io
import os
import reprlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, overload

import numpy as np
from PIL import Image

from data_pipelines.batching.tokenization import check_texts
from data_pipelines.common.limits import read_limited
from data_pipelines.common.storage import read_file
from data_pipelines.config import stored_side
from data_pipelines.dataset.links import texts_of, with_analysis
from data_pipelines.errors import UserError, blamed_on
from data_pipelines.records.analysis import Span
from data_pipelines.records.annotations import Record
from data_pipelines.records.images import (
    Photo,
    decode_jpeg,
    open_photo,
    pixel_digest,
    stored_jpeg,
    upright_rgb,
)
from data_pipelines.records.scenes import Box, Query, Story
from skvg_jax.config import load_config
from skvg_jax.core.settings import apply_overrides, refuse_idle
from skvg_jax.inference.collecting import FAULTY, REMEDY, checked
from skvg_jax.inference.exports import trained_run
from skvg_jax.inference.loading import load_method
from skvg_jax.method import Answer, Clue
from skvg_jax.scoring.checks import in_pixels

PhotoLike = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray

_PHOTOS_KEPT = 4


@dataclass(frozen=True)
class Candidate:
    box: Box
    score: float


@dataclass(frozen=True)
class Grounding:
    query: str
    box: Box | None  # corners in the upright photo's pixels; None if it is not there
    score: float
    evidence: tuple[Clue, ...]
    cast: Mapping[str, Box]
    boxes: tuple[Box, ...] = ()  # every box that the query means; several if it is plural
    mentions: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)  # of each of the cast
    top: tuple[Candidate, ...] = ()  # the best `top_k`

    def to_detections(self) -> dict[str, Any]:
        """`top`, as transformers' zero-shot detectors give their results."""
        return {
            "boxes": np.reshape([found.box for found in self.top], (-1, 4)).astype(np.float32),
            "scores": np.array([found.score for found in self.top], np.float32),
            "labels": np.zeros(len(self.top), np.int64),
            "text_labels": [self.query] * len(self.top),
        }


class Grounder:
    """Cast by default, or a trained run. It keeps the features of the last few photos.

    Threads may share one; their calls take turns.

    >>> Grounder()("party.jpg", "The man in the hat is Tom, Brandon's servant.", "the servant").box
    """

    def __init__(
        self,
        config: str | None = None,
        *,
        workdir: str | os.PathLike[str] | None = None,
        overrides: Sequence[str] = (),
    ) -> None:
        """`config` is FILE[:VARIANT] or a shipped name; `overrides` are `--config.NAME=VALUE`."""
        for name, value in (("config", config), ("workdir", workdir)):
            if not isinstance(value, str | os.PathLike | None):
                raise UserError(f"`{name}` is a name or a path, not {type(value).__name__}.")
        if config and workdir:
            raise UserError("Give a config or a workdir, not both.")
        _check_is_texts("overrides", overrides)
        run = None if workdir is None else trained_run(os.fspath(workdir))
        self.config = run.config() if run else load_config(os.fspath(config or "cast"))
        apply_overrides(self.config, overrides)
        refuse_idle(overrides, [(self.config, "predict")])
        self._method = load_method(self.config, run, one_device=True)
        self._lock = threading.Lock()  # the methods and the parser keep caches too
        self._features: dict[Any, Any] = {}
        self._analyser = None
        if self.config.data.text == "qks":
            from data_pipelines.linguistics.analyser import Analyser  # noqa: PLC0415 (spaCy)

            # Links that came with a dataset say nothing about a new story.
            coref = "rules" if self.config.data.coref == "given" else self.config.data.coref
            self._analyser = Analyser(coref, self.config.data.spacy_model)

    @overload
    def __call__(
        self, photo: PhotoLike, story: str, query: str | None = None, top_k: int = 1
    ) -> Grounding: ...
    @overload
    def __call__(
        self, photo: PhotoLike, story: str, query: list[str], top_k: int = 1
    ) -> list[Grounding]: ...
    def __call__(
        self, photo: PhotoLike, story: str, query: str | list[str] | None = None, top_k: int = 1
    ) -> Any:
        """With no query, the result has the story's whole cast and no box of its own.

        An array is height x width, with or without a last axis of RGB or RGBA, in uint8.
        """
        if type(top_k) is not int or top_k < 1:
            raise UserError(f"`top_k` is a whole number from 1, not {reprlib.repr(top_k)}.")
        if isinstance(query, str):
            return self(photo, story, [query], top_k)[0]
        if query is None:
            return self._whole_cast(photo, story)
        self.check(story, query)
        key, decode = _identify(photo)
        with self._lock:
            size, features = self._encode_image(key, decode)
            told = Story(story, tuple(map(Query, query)))
            if self._analyser:
                told = with_analysis(told, next(self._analyser.analyse([texts_of(told)])))
            with blamed_on(f"The method failed on {list(query)}"):
                answers = list(zip(query, self._method.answer(features, told), strict=True))
        return [_best(text, self._in_pixels(a, text, size), top_k) for text, a in answers]

    def check(self, story: str, queries: Sequence[str]) -> None:
        """Refuses the texts that a call would refuse, at once."""
        if not isinstance(story, str):
            raise UserError(f'`story` is a text, or "" for none, not {type(story).__name__}.')
        _check_is_texts("query", queries)
        check_texts(story, queries)
        for query in queries:
            if problem := self._method.length_problem(story, query):
                raise UserError(f"{problem}, in this method's own tokens.")

    def _whole_cast(self, photo: PhotoLike, story: str) -> Grounding:
        self.check(story, [])
        if not story.strip():
            raise UserError("Give a query, or a story whose cast to place.")
        key, decode = _identify(photo)
        with self._lock:
            found = self._method.cast(self._encode_image(key, decode)[1], story)
        return Grounding("", None, 0.0, found.evidence, found.cast, mentions=found.mentions)

    def _encode_image(self, key: Any, decode: Callable[[], Photo]) -> tuple[tuple[int, int], Any]:
        if key not in self._features:
            image, size = decode()
            # The same round trip as in a prepared dataset, for the same boxes as `evaluate`.
            stored = decode_jpeg(stored_jpeg(image, stored_side(self.config.data)))
            if len(self._features) == _PHOTOS_KEPT:
                del self._features[next(iter(self._features))]
            with blamed_on("The method failed on the photo"):
                self._features[key] = size, self._method.see(stored, size)
        return self._features[key]

    def _in_pixels(self, answer: Answer, query: str, size: tuple[int, int]) -> Answer:
        place, box_format = repr(query), self._method.box_format
        # With no true box to judge by, only what is plainly no pixel corners is refused.
        unscored = [Record(0, box=(0, 0, *size), problem=None if box_format else "unscored")]
        answers, sizes = {0: checked(answer, place)}, np.array([size], float)
        return in_pixels(
            answers, unscored, lambda _: sizes, box_format, FAULTY, lambda _: place, REMEDY
        )[0]


def _check_is_texts(name: str, texts: Any) -> None:
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise UserError(f"`{name}` takes a list of texts, not {reprlib.repr(texts)}.")


def _identify(photo: PhotoLike) -> tuple[Any, Callable[[], Photo]]:
    """A key that follows the photo's content, and a function that decodes the photo."""
    if isinstance(photo, str | os.PathLike | bytes | bytearray) or hasattr(photo, "read"):
        name = str(photo) if isinstance(photo, str | os.PathLike) else "The photo"
        with blamed_on(name):
            content = _content(photo)
        return hashlib.sha256(content).digest(), blamed_on(name)(lambda: open_photo(content))
    with blamed_on("The photo"):
        if not isinstance(photo, Image.Image):
            pixels = np.asarray(photo)
            if (
                pixels.dtype != np.uint8
                or pixels.ndim < 2
                or pixels.shape[2:] not in ((), (3,), (4,))
            ):
                raise UserError(
                    "It is a path, bytes, a file, a Pillow image or a uint8 array [height, width, "
                    f"3], not {type(photo).__name__} of {pixels.dtype} {pixels.shape}."
                )
            photo = Image.fromarray(pixels)
        image = upright_rgb(photo)
    return pixel_digest(image), lambda: Photo(image, image.size)


def _content(photo: Any) -> bytes:
    """A file is read whole and left where it was, so that it can be asked about again."""
    if isinstance(photo, str | os.PathLike):
        return read_file(photo)
    file = photo if hasattr(photo, "read") else io.BytesIO(photo)
    if not file.seekable():
        return read_limited(file, "It")
    position = file.tell()
    file.seek(0)
    content = read_limited(file, "It")
    file.seek(position)
    return content


def _best(query: str, answer: Answer, top_k: int) -> Grounding:
    if not len(answer.scores):
        evidence = answer.evidence or (Clue("Nothing was found."),)
        return Grounding(query, None, 0.0, evidence, answer.cast, mentions=answer.mentions)
    order = np.argsort(-answer.scores, kind="stable").tolist()
    boxes = [(x1, y1, x2, y2) for x1, y1, x2, y2 in answer.boxes.tolist()]
    top = tuple(Candidate(boxes[place], float(answer.scores[place])) for place in order[:top_k])
    meant = tuple(boxes[place] for place in answer.several or order[:1])
    return Grounding(
        query, top[0].box, top[0].score, answer.evidence, answer.cast, meant, answer.mentions, top
    )
