"""OWL-ViT with its pre-processing: one pass over an image, then any number of phrases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from PIL import Image

from data_pipelines.common.hub import pretrained_tokenizer
from skvg_jax.core.boxes import cxcywh_to_xyxy
from skvg_jax.weights.owlvit import load_owlvit

_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
_PHRASES_KEPT = 20_000


@dataclass(frozen=True)
class PatchDetections:
    boxes: Float[np.ndarray, "patches 4"]  # corners, as fractions of the image
    embeddings: Float[np.ndarray, "patches width"]
    offsets: Float[np.ndarray, " patches"]


class Detector:
    def __init__(self, source: str, dtype: str = "float32") -> None:
        model = load_owlvit(source, dtype)
        self._spec = model.spec
        self._tokenizer = pretrained_tokenizer(source)
        self._tokenizer.encode_special_tokens = True  # in a phrase, those are only text
        self._tokenizer.enable_truncation(model.spec.tokens)
        self._tokenizer.enable_padding(length=model.spec.tokens)
        graph, self._state = nnx.split(model)
        self._encode_image = jax.jit(lambda state, x: nnx.merge(graph, state).encode_image(x))
        self._encode_text = jax.jit(lambda state, x: nnx.merge(graph, state).encode_text(x))
        self._embed = lru_cache(_PHRASES_KEPT)(self._encode_phrase)

    def detect(self, image: Image.Image) -> PatchDetections:
        """The image is stretched to a square, as in transformers."""
        square = image.convert("RGB").resize((self._spec.image_size,) * 2, Image.Resampling.BICUBIC)
        pixels = (np.asarray(square, np.float32) / 255 - _MEAN) / _STD
        boxes, embeddings, offsets = jax.device_get(self._encode_image(self._state, pixels[None]))
        return PatchDetections(cxcywh_to_xyxy(boxes[0]), embeddings[0], offsets[0])

    def logits(
        self, detections: PatchDetections, phrases: Sequence[str]
    ) -> Float[np.ndarray, "phrases patches"]:
        embeddings = np.reshape([self._embed(p) for p in phrases], (-1, self._spec.text.width))
        return embeddings @ detections.embeddings.T + detections.offsets

    def tokenize(self, phrase: str) -> Int[np.ndarray, " tokens"]:
        return np.array(self._tokenizer.encode(phrase).ids, np.int32)

    def _encode_phrase(self, phrase: str) -> Float[np.ndarray, " width"]:
        """One at a time: a query seldom brings more, and a single shape is compiled."""
        return jax.device_get(self._encode_text(self._state, self.tokenize(phrase)[None]))[0]
