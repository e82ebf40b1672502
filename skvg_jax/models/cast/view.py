"""An image as Cast sees it: candidate boxes for any phrase, and its people."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy.special import expit, logsumexp

from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models.cast.colours import ColourMap
from skvg_jax.models.cast.detector import Detector

CANDIDATES = 12
_PERSON = ("a person", "a man", "a woman", "a child")
_DUPLICATE = 0.5  # IoU
_SAME = 0.7


@dataclass(frozen=True)
class Proposals:
    boxes: Float[np.ndarray, "candidates 4"]  # corners, as fractions of the image
    logits: Float[np.ndarray, " candidates"]
    pooling: Float[np.ndarray, "candidates patches"]  # the patches that predict each; rows sum to 1

    @property
    def centres(self) -> Float[np.ndarray, "candidates 2"]:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sizes(self) -> Float[np.ndarray, "candidates 2"]:
        return np.maximum(self.boxes[:, 2:] - self.boxes[:, :2], 1e-3)

    @property
    def credence(self) -> Float[np.ndarray, " candidates"]:
        """How far each counts when asking who is leftmost, or what is usual."""
        return expit(2 * (self.logits - self.logits.max() + 1.5))

    def centred(self, values: Float[np.ndarray, " candidates"]) -> Float[np.ndarray, " candidates"]:
        return values - np.average(values, weights=self.credence)


class View:
    def __init__(self, detector: Detector, image: Image.Image) -> None:
        self._detector = detector
        self._detections = detector.detect(image)
        self.boxes = self._detections.boxes.clip(0, 1)
        self.colours = ColourMap(image)
        self.people = self.candidates(logsumexp(self.logits(_PERSON), axis=0))

    def logits(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrases patches"]:
        return self._detector.logits(self._detections, phrases)

    def candidates(self, logits: Float[np.ndarray, " patches"]) -> Proposals:
        """The best distinct boxes, each averaged with the patches that agree on it."""
        chosen, remaining = [], logits.copy()
        for _ in range(CANDIDATES):
            chosen.append(best := remaining.argmax())
            remaining[iou_xyxy(self.boxes, self.boxes[best]) > _DUPLICATE] -= 100
            remaining[best] = -np.inf
        agree = iou_xyxy(self.boxes[chosen, None], self.boxes) > _SAME
        agree[range(CANDIDATES), chosen] = True
        pooling = agree * expit(logits.astype(float))
        pooling /= pooling.sum(-1, keepdims=True)
        return Proposals(pooling @ self.boxes, logits[chosen], pooling)
