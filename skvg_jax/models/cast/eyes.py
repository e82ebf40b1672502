"""Cast's three vision networks, each with its pre-processing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image
from tokenizers import Tokenizer

from data_pipelines.common.hub import model_file, pretrained_tokenizer
from data_pipelines.corpus.labels import THINGS
from data_pipelines.errors import UserError
from skvg_jax.core.boxes import cxcywh_to_xyxy
from skvg_jax.models.network import covered_cells, normalised_pixels
from skvg_jax.weights.detr import load_detr
from skvg_jax.weights.owlvit import load_owlvit
from skvg_jax.weights.siglip import load_siglip

_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
_PHRASES_KEPT = 20_000
_CANVASES = ((704, 512), (512, 704))  # larger ones find no more

# Parts of a box, as fractions of it, over which SigLIP's patches are pooled.
REGIONS = {
    "whole": (0, 0, 1, 1),
    "middle": (0.2, 0, 0.8, 1),
    "head": (0, 0, 1, 0.3),
    "torso": (0, 0.2, 1, 0.6),
    "legs": (0, 0.55, 1, 1),
}


@dataclass(frozen=True)
class PatchDetections:
    boxes: Float[np.ndarray, "patches 4"]  # corners, as fractions of the image
    embeddings: Float[np.ndarray, "patches width"]
    offsets: Float[np.ndarray, " patches"]


class OpenDetector:
    """OWL-ViT: one pass over an image, then any number of phrases."""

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


class CocoDetector:
    """DETR: finds people, and the things that COCO names."""

    def __init__(self, source: str, dtype: str = "float32") -> None:
        model, classes = load_detr(source, dtype)
        if missing := [name for name in ("person", *THINGS) if name not in classes]:
            raise UserError(f"{source} does not detect COCO's classes: it has no {missing[0]}.")
        self._columns = [classes[name] for name in ("person", *THINGS)]
        graph, self._state = nnx.split(model)

        def detect(
            state: nnx.State, canvas: UInt8[Array, "1 height width 3"], frame: Float[Array, "1 4"]
        ) -> tuple[Array, Array]:
            mask = covered_cells(frame, canvas.shape[1:3], model.encoder.resnet.stride)
            logits, boxes = nnx.merge(graph, state)(normalised_pixels(canvas, frame), mask)
            return cxcywh_to_xyxy(boxes[0]), jax.nn.softmax(logits[0])

        self._detect = jax.jit(detect)

    def detect(
        self, image: Image.Image
    ) -> tuple[Float[np.ndarray, "queries 4"], Float[np.ndarray, "queries 1+things"]]:
        """Corners as fractions of the image, and probabilities of a person and of each thing."""
        extent = np.array(_CANVASES[image.height > image.width])
        size = (min(extent / image.size) * np.array(image.size)).round().clip(1).astype(int)
        canvas = Image.new("RGB", tuple(extent))
        canvas.paste(image.resize(tuple(size), Image.Resampling.BILINEAR))
        frame = np.array([[0, 0, *size]], np.float32)
        boxes, chances = jax.device_get(self._detect(self._state, np.asarray(canvas)[None], frame))
        return boxes, chances[:, self._columns]


class Matcher:
    """SigLIP: embeds crops and phrases, whose dot product says how well they match."""

    def __init__(self, source: str, dtype: str = "float32") -> None:
        model = load_siglip(source, dtype)
        self._spec = model.spec
        self._tokenizer = Tokenizer.from_file(str(model_file(source, "tokenizer.json")))
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.enable_truncation(model.spec.tokens)
        end = self._tokenizer.token_to_id("</s>")
        self._tokenizer.enable_padding(length=model.spec.tokens, pad_id=end)
        graph, self._state = nnx.split(model)
        self._encode_image = jax.jit(lambda state, *x: nnx.merge(graph, state).encode_image(*x))
        self._encode_text = jax.jit(lambda state, x: nnx.merge(graph, state).encode_text(x))
        self.embed_phrase = lru_cache(_PHRASES_KEPT)(self._encode_phrase)

    def embed_crop(
        self, image: Image.Image, box: Float[np.ndarray, "4"]
    ) -> Float[np.ndarray, "regions width"]:
        """The box, in pixels, keeps its shape on grey, which beats a stretch or more context."""
        side, patch = self._spec.image_size, self._spec.patch_size
        size = (box[2:] - box[:2]) * side / max(box[2:] - box[:2])
        size = size.round().clip(1).astype(int)
        corner, square = (side - size) // 2, Image.new("RGB", (side, side), (128,) * 3)
        square.paste(image.resize(tuple(size), Image.Resampling.BICUBIC, tuple(box)), tuple(corner))
        regions = np.array(list(REGIONS.values())) * np.tile(size, 2) + np.tile(corner, 2)
        slack = np.array([1, 1, -1, -1]) * np.minimum(np.tile(size, 2) / 8, patch / 2 - 1)
        cells = covered_cells(regions + slack, (side, side), patch).reshape(1, len(REGIONS), -1)
        pixels = np.asarray(square, np.float32)[None] / 127.5 - 1
        return jax.device_get(self._encode_image(self._state, pixels, cells))[0]

    def _encode_phrase(self, phrase: str) -> Float[np.ndarray, " width"]:
        ids = np.array([self._tokenizer.encode(phrase.replace("-", " ")).ids], np.int32)
        return jax.device_get(self._encode_text(self._state, ids))[0]


class Eyes(NamedTuple):
    coco: CocoDetector
    open: OpenDetector
    matcher: Matcher
