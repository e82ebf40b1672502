"""A drawn scene, and eyes that know what was drawn, so that Cast's reading can be tested alone."""

import re

import numpy as np
import pytest
from PIL import Image

from configs.cast import get_config
from data_pipelines.corpus.labels import THINGS
from data_pipelines.records.scenes import Query, Story
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models import cast
from skvg_jax.models.cast import method
from skvg_jax.models.cast.eyes import REGIONS, PatchDetections

SIZE = (900, 450)
LEFT, MIDDLE, RIGHT = (0.05, 0.1, 0.25, 0.9), (0.4, 0.2, 0.6, 0.9), (0.75, 0.3, 0.95, 0.9)
LEFT_CUP, RIGHT_CUP = (0.2, 0.5, 0.26, 0.6), (0.72, 0.5, 0.78, 0.6)
HAT = (0.44, 0.2, 0.56, 0.28)
# COCO's class, if any, and then the other words that are true of each box.
DRAWN = {
    LEFT: ("person", "man adult red"),
    MIDDLE: ("person", "man adult green hat"),
    RIGHT: ("person", "woman adult blue"),
    LEFT_CUP: ("cup", "cups mug white"),
    RIGHT_CUP: ("cup", "cups mug yellow"),
    HAT: ("hat", ""),
}
BOXES = np.array(list(DRAWN))
WORDS = [{kind, *words.split()} for kind, words in DRAWN.values()]
VOCABULARY = sorted(set().union(*WORDS) - {"person"})


def words_of(phrase):
    return set(re.findall(r"\w+", phrase))


class KnowingEyes:
    def __init__(self, source, dtype): ...

    def embed_crop(self, image, box):
        words = WORDS[iou_xyxy(BOXES, box / np.tile(SIZE, 2)).argmax()]
        return np.tile([word in words for word in VOCABULARY], (len(REGIONS), 1)) * 0.08

    def embed_phrase(self, phrase):
        return np.array([word in words_of(phrase) for word in VOCABULARY])

    def logits(self, detections, phrases):
        wanted = words_of(phrases[0]) & {"person", *VOCABULARY}
        fits = [bool(wanted) and wanted <= words for words in WORDS]
        return np.where([fits], -0.5, np.linspace(-6, -9, len(fits)))  # real noise is never level


class KnowingCoco(KnowingEyes):
    def detect(self, image):
        classes = [[kind == name for name in ("person", *THINGS)] for kind, _ in DRAWN.values()]
        return BOXES, np.array(classes) * 0.995


class KnowingOpen(KnowingEyes):
    def detect(self, image):
        return PatchDetections(BOXES, np.zeros(0), np.zeros(0))


def knowing_eyes(patch):
    patch.setattr(method, "CocoDetector", KnowingCoco)
    patch.setattr(method, "OpenDetector", KnowingOpen)
    patch.setattr(method, "Matcher", KnowingEyes)


def load():
    with pytest.MonkeyPatch.context() as patch:
        knowing_eyes(patch)
        return cast.load(get_config())


def ask(model, story, *queries, image=None):
    seen = model.see(image or Image.new("RGB", SIZE), SIZE)
    return model.answer(seen, Story(story, tuple(map(Query, queries))))


def drawn(box):
    """Which of the drawn boxes this one, in pixels, is."""
    overlaps = iou_xyxy(BOXES, np.asarray(box) / np.tile(SIZE, 2))
    assert overlaps.max() > 0.9
    return list(DRAWN)[overlaps.argmax()]
