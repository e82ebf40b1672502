"""What any answers must pass before they are scored, from a file or from a method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_pipelines.errors import UserError, listing
from data_pipelines.records.annotations import Record
from data_pipelines.records.box_formats import PREDICTION_FORMATS, Sizes
from data_pipelines.records.format_check import sampled_sizes
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.method import Answer

SizesOf = Callable[[Sequence[str]], Sizes]  # of images, by name


def checked_numbers(boxes: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    """Raises ValueError."""
    try:
        boxes, scores = np.array(boxes, float), np.array(scores, float)
    except (TypeError, ValueError, OverflowError):
        raise ValueError('"boxes" and "scores" must be lists of ordinary numbers') from None
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError("it needs one [x1, y1, x2, y2] for each score")
    if not (np.abs(boxes).max(initial=0) < 1e9 and np.isfinite(scores).all()):
        raise ValueError("a box or score is not finite, or a box is far beyond any image")
    return boxes, scores


def in_pixels(
    answers: Mapping[int, Answer],
    records: Sequence[Record],
    sizes_of: SizesOf,
    box_format: str | None,
    headline: str,
    place_of: Callable[[int], str],
    remedy: str,
) -> dict[int, Answer]:
    """As pixel corners. With no `box_format` they must be that already, and must look it.

    The last three are for the message: `remedy` has `{}` for the name of a format.
    """
    if box_format not in (None, *PREDICTION_FORMATS):
        known = ", ".join(PREDICTION_FORMATS)
        raise UserError(f"{headline} the box format {box_format!r} is not one of {known}.")
    reading, converted, problems = PREDICTION_FORMATS[box_format or "xyxy"], {}, []
    for index, answer in answers.items():
        record = records[index]
        size = sizes_of([record.image]) if reading.whole and not record.problem else np.ones((1, 2))
        with np.errstate(invalid="ignore"):
            boxes = reading.corners(answer.boxes, size)
        if not np.isfinite(size).all():
            problems.append(f"{place_of(index)}: {box_format} needs the image {record.image}")
        elif (boxes[:, 2:] < boxes[:, :2]).any():
            problems.append(f"{place_of(index)}: a box ends before it starts")
        elif not box_format and 0 < boxes.max(initial=0) <= 1.5 < max(record.box):
            problems.append(f"{place_of(index)}: its boxes are fractions of the image, not pixels")
        converted[index] = replace(answer, boxes=boxes)
    advice = ""
    if not box_format and (likely := _likelier_format(answers, records, sizes_of)):
        advice = (
            f"The boxes look like {likely}, not pixel corners [x1, y1, x2, y2]. "
            f"{remedy.format(likely)}, or xyxy if that is what they are."
        )
    if problems or advice:
        raise UserError(listing(headline, problems, advice))
    return converted


def _likelier_format(
    answers: Mapping[int, Answer], records: Sequence[Record], sizes_of: SizesOf
) -> str | None:
    """Judged by where the best boxes lie, in their images and against the true ones."""
    scored = {record.index for record in records if not (record.problem or record.absent)}
    used = [i for i, answer in answers.items() if answer.boxes.any() and i in scored]
    if not used:
        return None
    numbers = np.array([answers[i].boxes[answers[i].scores.argmax()] for i in used])
    truth = np.array([records[i].box for i in used])
    sizes = sampled_sizes(sizes_of, [records[i].image for i in used])
    if (measured := np.isfinite(sizes[:, 0])).any():
        numbers, truth, sizes = numbers[measured], truth[measured], sizes[measured]
    extents = sizes if measured.any() else np.tile(truth[:, 2:].max(0), (len(truth), 1))
    # Queries that share a target and an answer are one piece of evidence.
    _, distinct = np.unique(np.hstack([numbers, truth]), axis=0, return_index=True)
    numbers, truth, sizes, extents = (x[distinct] for x in (numbers, truth, sizes, extents))

    def hits(name: str, shift: int = 0, least_iou: float = 0.5) -> float:
        """With a shift, against other queries' targets: what that reading gets by luck."""
        boxes = PREDICTION_FORMATS[name].corners(numbers, extents)
        return (iou_xyxy(boxes, np.roll(truth, shift, 0)) >= least_iou).mean()

    def inside(name: str) -> float:
        return PREDICTION_FORMATS[name].fits(numbers, sizes, share=0.5).mean()

    possible = [name for name in PREDICTION_FORMATS if name != "xyxy" and inside(name) >= 0.9]
    best = max(possible, key=lambda name: (hits(name), name.startswith("xy")), default="xyxy")
    if best == "xyxy" or hits(best) < hits("xyxy"):
        return None
    close = hits(best, least_iou=0.8) - 2 * hits("xyxy", least_iou=0.8)  # seldom by luck
    if inside("xyxy") < 0.7 or close >= min(0.5, 3 / len(truth) + 0.03):
        return best
    if len(truth) < 10:  # too few to measure luck by
        return None
    shifts = np.linspace(1, len(truth) - 1, 9).astype(int)
    luck = max(hits("xyxy"), float(np.mean([hits(best, shift) for shift in shifts])))
    crowded = PREDICTION_FORMATS[best].crowds(numbers, extents) < 1e-3
    return best if hits(best) >= 2 * luck + (2 if crowded else 4) / len(truth) + 0.03 else None
