"""Predictions files: JSON Lines of `{"index", "boxes", "scores"}`."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pydantic_core
from etils import epath

from data_pipelines.common.storage import json_lines, parse_json_lines, replace_text
from data_pipelines.errors import UserError, listing
from data_pipelines.records.annotations import Record
from skvg_jax.method import Answer
from skvg_jax.scoring.criteria import CONFIDENT

FORMAT_VERSION = 1  # a line with no "version" is of version 1


def write_predictions(path: epath.Path, answers: Mapping[int, Answer]) -> None:
    lines = (
        {
            "index": index,
            "boxes": answers[index].boxes.tolist(),
            "scores": answers[index].scores.tolist(),
        }
        for index in sorted(answers)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_text(path, json_lines(lines))


def read_predictions(path: epath.Path, records: Sequence[Record]) -> dict[int, Answer]:
    answers: dict[int, Answer] = {}
    lines: dict[int, int] = {}
    problems, fractional = [], []
    for number, line in parse_json_lines(path.read_bytes(), str(path), _loads):
        try:
            index, answer = _parse(line)
            if not 0 <= index < len(records):
                raise ValueError(f"index {index} is not among the split's 0 to {len(records) - 1}")
            if lines.setdefault(index, number) != number:
                raise ValueError(f"index {index} is already on line {lines[index]}")
        except ValueError as problem:
            problems.append(f"line {number}: {problem}")
            continue
        answers[index] = answer
        if answer.boxes.size and 0 < answer.boxes.max() <= 1.5 < max(records[index].box):
            fractional.append(f"line {number}: its boxes are fractions of the image, not pixels")
    if problems := problems + fractional:
        raise UserError(listing(f"{path} cannot be scored:", problems))
    return answers


def criteria_for(answers: Mapping[int, Answer]) -> Sequence[str]:
    """With one sure box a query, H, R and U coincide."""
    found = [answer.scores for answer in answers.values() if len(answer.scores)]
    regressed = found and all(len(scores) == 1 and scores[0] > CONFIDENT for scores in found)
    return ("-",) if regressed else ("H", "R", "U")


def _loads(line: bytes) -> Any:
    """The standard library's parser would take half the time of scoring a detector's file."""
    return pydantic_core.from_json(line.removeprefix(codecs.BOM_UTF8))


def _parse(line: Any) -> tuple[int, Answer]:
    try:
        index = float(line["index"])
        boxes, scores = np.array(line["boxes"], float), np.array(line["scores"], float)
    except (KeyError, TypeError, ValueError):
        raise ValueError('it needs a number "index" and the lists "boxes" and "scores"') from None
    if line.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"version {line['version']} needs a newer skvg-jax")
    if not index.is_integer():
        raise ValueError(f"index {index} is not a whole number")
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError("it needs one [x1, y1, x2, y2] for each score")
    if not np.isfinite(boxes.sum() + scores.sum()):
        raise ValueError("a box or score is not finite")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("a box ends before it starts; boxes are [x1, y1, x2, y2]")
    return int(index), Answer(boxes, scores)
