"""Grounding on one photo at a time, from Python."""

import hashlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from data_pipelines.batching.tokenization import check_texts
from data_pipelines.dataset.links import texts_of, with_analysis
from data_pipelines.errors import UserError
from data_pipelines.records.images import decode_jpeg, open_image, stored_jpeg, upright_rgb
from data_pipelines.records.scenes import Box, Query, Story
from skvg_jax.config import load_config
from skvg_jax.core.settings import apply_overrides
from skvg_jax.inference.loading import load_method
from skvg_jax.inference.runs import Run
from skvg_jax.method import Answer, Clue

Photo = str | os.PathLike[str] | Image.Image | np.ndarray

_PHOTOS_KEPT = 4


@dataclass(frozen=True)
class Grounding:
    query: str
    box: Box | None  # corners in the upright photo's pixels; None if nothing was found
    score: float
    evidence: tuple[Clue, ...]
    cast: Mapping[str, Box]


class Grounder:
    """Cast by default, or a trained run. It keeps the features of the last few photos.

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
        if config and workdir:
            raise UserError("Give a config or a workdir, not both.")
        run = Run(os.fspath(workdir)) if workdir else None
        self.config = run.config() if run else load_config(config or "cast")
        apply_overrides(self.config, overrides)
        self._method = load_method(self.config, run, one_device=True)
        self._features: dict[Any, Any] = {}
        self._analyser = None
        if self.config.data.text == "qks":
            from data_pipelines.linguistics.analyser import Analyser  # noqa: PLC0415 (spaCy)

            # Links that came with a dataset say nothing about a new story.
            coref = "rules" if self.config.data.coref == "given" else self.config.data.coref
            self._analyser = Analyser(coref, self.config.data.spacy_model)

    @overload
    def __call__(self, photo: Photo, story: str, query: str) -> Grounding: ...
    @overload
    def __call__(self, photo: Photo, story: str, query: list[str]) -> list[Grounding]: ...
    def __call__(self, photo: Photo, story: str, query: str | list[str]) -> Any:
        """An array is height x width, with or without a last axis of RGB or RGBA, in uint8."""
        if isinstance(query, str):
            return self(photo, story, [query])[0]
        check_texts(story, query)
        features = self._encode_image(photo)
        told = Story(story, tuple(map(Query, query)))
        if self._analyser:
            told = with_analysis(told, next(self._analyser.analyse([texts_of(told)])))
        return list(map(_best, query, self._method.answer(features, told)))

    def _encode_image(self, photo: Photo) -> Any:
        key, decode = _identify(photo)
        if key not in self._features:
            if len(self._features) == _PHOTOS_KEPT:
                del self._features[next(iter(self._features))]
            try:
                image = decode()
            except OSError as error:
                name = photo if isinstance(photo, str | os.PathLike) else "The image"
                raise UserError(f"{name}: {error}") from None
            # The same round trip as in a prepared dataset, for the same boxes as `evaluate`.
            stored = decode_jpeg(stored_jpeg(image, self.config.data.stored_side))
            self._features[key] = self._method.see(stored, image.size)
        return self._features[key]


def _identify(photo: Photo) -> tuple[Any, Callable[[], Image.Image]]:
    """A key that follows the photo's content, and a function that decodes the photo."""
    if isinstance(photo, str | os.PathLike):
        content = Path(photo).expanduser().read_bytes()
        return hashlib.sha256(content).digest(), lambda: open_image(io.BytesIO(content))
    if not isinstance(photo, Image.Image):
        pixels = np.asarray(photo)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
            raise UserError(
                f"An image array is uint8 [height, width, 3], not {pixels.dtype} {pixels.shape}."
            )
        photo = Image.fromarray(pixels)
    try:
        image = upright_rgb(photo)
    except OSError as error:
        raise UserError(f"The image: {error}") from None
    return (image.size, hashlib.sha256(image.tobytes()).digest()), lambda: image


def _best(query: str, answer: Answer) -> Grounding:
    if not len(answer.scores):
        return Grounding(
            query, None, 0.0, (*answer.evidence, Clue("Nothing was found.")), answer.cast
        )
    best = answer.scores.argmax()
    x1, y1, x2, y2 = answer.boxes[best].tolist()
    return Grounding(
        query, (x1, y1, x2, y2), float(answer.scores[best]), answer.evidence, answer.cast
    )
