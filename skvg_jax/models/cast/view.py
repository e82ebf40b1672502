"""A photo as Cast sees it: candidate boxes, and how well any words fit them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from PIL import Image
from scipy.special import expit, logit

from data_pipelines.corpus.labels import PEOPLE
from skvg_jax.core.boxes import area_xyxy, intersection_xyxy, iou_xyxy
from skvg_jax.models.cast.eyes import Eyes

Boxes = Float[np.ndarray, "boxes 4"]  # corners, as fractions of the photo
PerBox = Float[np.ndarray, " boxes"]

_MOST_CANDIDATES = 10
_SIGLIP_SCALE = 50  # about half its own, so that a good match leads by a unit or two


@dataclass(frozen=True, eq=False)
class Candidates:
    boxes: Boxes
    confidence: PerBox  # DETR's probability of the category
    named: PerBox  # OWL-ViT's logit for the noun
    probability: PerBox  # how far each counts when asking which is leftmost, or what is usual

    def __len__(self) -> int:
        return len(self.boxes)

    def centred(self, values: PerBox) -> PerBox:
        return values - np.average(values, weights=self.probability)


class View:
    def __init__(self, eyes: Eyes, image: Image.Image) -> None:
        self._eyes, self._image = eyes, image.convert("RGB")
        self.aspect = image.width / image.height
        boxes, self._classes = eyes.coco.detect(self._image)
        self._boxes = boxes.clip(0, 1)
        self._patches = eyes.open.detect(self._image)
        self._patch_boxes = self._patches.boxes.clip(0, 1)
        self._crops: dict[bytes, Float[np.ndarray, "regions width"]] = {}

    @cached_property
    def people(self) -> Candidates:
        """Of a crowd, the clearest and largest."""
        boxes, confidence, named = self._proposals(self._classes[:, 0], "a person")
        sides = np.sqrt(area_xyxy(boxes))
        rank = 0.43 * logit(confidence.clip(0.3, 0.999)) + 0.9 * named + np.log(sides)
        kept = _distinct(boxes, np.where(rank > rank.max(initial=-99) - 7.5, rank, -np.inf))
        boxes, confidence, named, sides = boxes[kept], confidence[kept], named[kept], sides[kept]
        clear = expit((confidence - 0.75) / 0.08) * expit(2 * (named - named.max(initial=-9) + 2))
        large = expit((sides / (sides * clear).max(initial=1e-3) - 0.3) / 0.07)
        return Candidates(self._refined(boxes, "a person"), confidence, named, clear * large + 1e-3)

    def things(self, categories: Float[np.ndarray, " categories"], noun: str) -> Candidates:
        """DETR looks for the likely categories, and OWL-ViT for the noun."""
        likely = categories[len(PEOPLE) : -1] / categories[len(PEOPLE) :].max()
        confidence = (self._classes[:, 1:] * np.sqrt(likely)).sum(-1).clip(0, 1)
        # A box of another class will do if it fits the noun: the reader may not know "a ute".
        named = self.detected(self._boxes, f"a {noun}")
        fits = (named > named.max() - 1) * self._classes[:, 1:].max(-1)
        confidence = np.maximum(confidence, 0.2 * fits)
        boxes, confidence, named = self._proposals(confidence, f"a {noun}", anyway=True)
        kept = _distinct(boxes, 0.5 * logit(confidence.clip(0.2, 0.999)) + 0.6 * named)
        boxes, confidence, named = boxes[kept], confidence[kept], named[kept]
        lead, surest = named - named.max(initial=-9), confidence.max(initial=0)
        by_category = expit((confidence / max(surest, 0.5) - 0.75) / 0.08) * expit(2 * lead + 6)
        clear = np.maximum(by_category, expit(3 * (lead + 0.8)) * (1 - surest))
        return Candidates(self._refined(boxes, f"a {noun}"), confidence, named, clear + 1e-3)

    def _proposals(
        self, confidence: PerBox, phrase: str, anyway: bool = False
    ) -> tuple[Boxes, PerBox, PerBox]:
        """DETR's boxes and those that only OWL-ViT finds, with each detector's score.

        With `anyway`, OWL-ViT's best count however faint they are.
        """
        logits = self._logits(phrase)
        least = logits.max() - 2.5 if anyway else -3.2
        theirs = _distinct(self._patch_boxes, np.where(logits > least, logits, -np.inf), 0.4)
        added, sure = self._patch_boxes[theirs], self._boxes[confidence > 0.5]
        added = added[~(iou_xyxy(added[:, None], sure) > 0.5).any(-1)]
        found = (confidence > 0.1) & (area_xyxy(self._boxes) > 0)
        boxes = np.concatenate([self._boxes[found], added])
        return boxes, np.append(confidence[found], [0] * len(added)), self.detected(boxes, phrase)

    def _refined(self, boxes: Boxes, phrase: str) -> Boxes:
        """Moved part of the way to the OWL-ViT boxes that agree with them."""
        votes = (iou_xyxy(boxes[:, None], self._patch_boxes) > 0.5) * expit(self._logits(phrase))
        total = votes.sum(-1, keepdims=True)
        return boxes + 0.4 * (votes @ self._patch_boxes - total * boxes) / (total + 0.03)

    def detections(self, phrase: str) -> tuple[Boxes, PerBox]:
        """OWL-ViT's own best boxes and scores."""
        logits = self._logits(phrase)
        best = np.argsort(-logits)[:_MOST_CANDIDATES]
        return self._patch_boxes[best], expit(logits[best])

    def matched(self, boxes: Boxes, phrase: str) -> Float[np.ndarray, "boxes regions"]:
        """SigLIP's scores. Each box is encoded when it is first asked about."""
        for box in boxes:
            if box.tobytes() not in self._crops:
                size = np.array(self._image.size)
                low = np.minimum(box[:2] * size, size - 1)
                pixels = np.concatenate([low, np.maximum(box[2:] * size, low + 1)])
                self._crops[box.tobytes()] = self._eyes.matcher.embed_crop(self._image, pixels)
        crops = np.array([self._crops[box.tobytes()] for box in boxes])
        return _SIGLIP_SCALE * crops @ self._eyes.matcher.embed_phrase(phrase.lower())

    def detected(self, boxes: Boxes, phrase: str) -> PerBox:
        """OWL-ViT's logit that each box is the phrase."""
        agreement = iou_xyxy(boxes[:, None], self._patch_boxes)
        return (self._logits(phrase) + 6 * np.log(agreement.clip(0.02, 0.7) / 0.7)).max(-1).clip(-9)

    def found_in(self, boxes: Boxes, phrase: str) -> PerBox:
        """OWL-ViT's log-probability that each box holds the phrase."""
        shared = intersection_xyxy(boxes[:, None], self._patch_boxes)
        inside = shared / area_xyxy(self._patch_boxes).clip(1e-6)
        return np.log((inside**2 * expit(self._logits(phrase))).max(-1) + 0.01)

    def _logits(self, phrase: str) -> Float[np.ndarray, " patches"]:
        return self._eyes.open.logits(self._patches, [phrase.lower()])[0]


def _distinct(boxes: Boxes, scores: PerBox, overlap: float = 0.55) -> Int[np.ndarray, " kept"]:
    """Non-maximum suppression. A score of minus infinity is never kept."""
    kept: list[np.intp] = []
    remaining = np.where(area_xyxy(boxes) > 0, scores, -np.inf)
    while len(kept) < _MOST_CANDIDATES and remaining.max(initial=-np.inf) > -np.inf:
        kept.append(best := remaining.argmax())
        remaining[iou_xyxy(boxes, boxes[best]) > overlap] = remaining[best] = -np.inf
    return np.array(kept, int)
