"""Predictions files: JSON Lines of `{"index", "boxes", "scores"}`."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from data_pipelines.common.json_files import json_items, json_lines
from data_pipelines.common.storage import read_file, replace_text
from data_pipelines.errors import UserError, listing
from data_pipelines.records.annotations import Record, digest_of, split_name
from skvg_jax.method import Answer
from skvg_jax.scoring.checks import SizesOf, checked_numbers, in_pixels
from skvg_jax.scoring.criteria import CONFIDENT

FORMAT_VERSION = 2  # a line with no "version" is of version 1


def write_predictions(
    path: str | os.PathLike[str],
    answers: Mapping[int, Answer],
    split: str,
    records: Sequence[Record],
    box_format: str | None = "xyxy",
) -> None:
    stamp = {"version": FORMAT_VERSION, "split": split, "digest": digest_of(records)}
    lines = (
        {"index": index, "boxes": answer.boxes.tolist(), "scores": answer.scores.tolist()}
        | {**stamp, "box_format": box_format}
        for index, answer in sorted(answers.items())
    )
    replace_text(path, json_lines(lines))


def read_predictions(
    path: str | os.PathLike[str],
    split: str,
    records: Sequence[Record],
    sizes_of: SizesOf,
    box_format: str | None = None,
) -> dict[int, Answer]:
    """In pixel corners. `box_format` is that of a file which does not declare its own."""
    answers, places, box_format = read_as_written(path, split, records, box_format)
    headline, remedy = f"{path} cannot be scored:", "Pass --prediction_format {}"
    return in_pixels(answers, records, sizes_of, box_format, headline, places.__getitem__, remedy)


def read_as_written(
    path: str | os.PathLike[str], split: str, records: Sequence[Record], box_format: str | None
) -> tuple[dict[int, Answer], dict[int, str], str | None]:
    """The answers, each one's place in the file, and the format of their boxes if it is stated."""
    answers: dict[int, Answer] = {}
    places: dict[int, str] = {}
    problems, formats, digest = [], {box_format} if box_format else set(), digest_of(records)
    for place, line in json_items(read_file(path), path):
        try:
            index, answer = _parse(line)
            _check_stamp(line, split, digest, f"{path}, {place},")
            if not 0 <= index < len(records):
                raise ValueError(f"index {index} is not among the split's 0 to {len(records) - 1}")
            if index in places:
                raise ValueError(f"index {index} is already on {places[index]}")
        except ValueError as problem:
            problems.append(f"{place}: {problem}")
            continue
        answers[index], places[index] = answer, place
        formats.add(str(line.get("box_format") or box_format or ""))
    if len(formats) > 1:
        named = " and as ".join(name or "nothing" for name in sorted(formats))
        problems.append(f"its box format is given as {named}, by its lines or --prediction_format")
    if problems or not answers:
        raise UserError(listing(f"{path} cannot be scored:", problems or ["it is empty"]))
    return answers, places, formats.pop() or None


def criteria_for(answers: Mapping[int, Answer]) -> Sequence[str]:
    """With one sure box a query, H, R and U coincide."""
    found = [answer.scores for answer in answers.values() if len(answer.scores)]
    regressed = found and all(len(scores) == 1 and scores[0] > CONFIDENT for scores in found)
    return ("-",) if regressed else ("H", "R", "U")


def _parse(line: Any) -> tuple[int, Answer]:
    try:
        index, boxes, scores = float(line["index"]), line["boxes"], line["scores"]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError('it needs a number "index" and the lists "boxes" and "scores"') from None
    if line.get("version") not in (None, 1, FORMAT_VERSION):
        raise ValueError(f"version {reprlib.repr(line['version'])} needs a newer skvg-jax")
    if not index.is_integer():
        raise ValueError(f"index {index} is not a whole number")
    return int(index), Answer(*checked_numbers(boxes, scores))


def _check_stamp(line: Mapping[str, Any], split: str, digest: str, place: str) -> None:
    if line.get("split") and (theirs := split_name(line["split"])) != split:
        raise UserError(f"{place} answers the {theirs} split, not {split}. Pass --split {theirs}.")
    if line.get("version") == FORMAT_VERSION and line.get("digest") not in (None, digest):
        raise UserError(
            f"{place} answers other records than this {split} split: they differ in number, order, "
            "names, texts or boxes. Pass --data the dataset that it was made for."
        )
