"""Annotation files to checked records. Needs no images unless boxes are fractions of them."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from data_pipelines.common.limits import text_problem
from data_pipelines.common.storage import parse_json, parse_json_lines
from data_pipelines.errors import UserError, listing
from data_pipelines.records.scenes import Box
from data_pipelines.records.source import Source, image_path

LEVELS = ("easy", "medium", "hard")
AREAS = ("small", "medium", "large")
# "auto" is "centre", SK-VG's own format, after a check that the boxes make sense that way.
BOX_FORMATS = ("auto", "centre", "corner", "centre_fraction", "corner_fraction")

_SPLIT = re.compile(r"train|val|test[ab]?")
_NO_BOX = (0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Record:
    index: int
    image: str = ""  # its path in the source
    story: str = ""
    query: str = ""
    box: Box = _NO_BOX
    level: str | None = None
    problem: str | None = None  # why the record cannot be used


Splits = dict[str, list[Record]]


def read_annotations(source: Source, box_format: str, only: str | None = None) -> Splits:
    """Every record of every split, or of the split `only`. Invalid ones carry their problem."""
    if box_format not in BOX_FORMATS:
        raise UserError(f"Unknown box format {box_format!r}. Choose from {', '.join(BOX_FORMATS)}.")
    entries = {split: found for split, found in _read_entries(source).items() if found}
    if not entries:
        raise UserError(f"{source.name} has no records under train, val or test.")
    if only is not None:
        if split_name(only) not in entries:
            raise UserError(f"{source.name} has no {only} split; it has {', '.join(entries)}.")
        entries = {only: entries[split_name(only)]}
    corner = box_format.startswith("corner")
    splits = {
        split: [_record(index, entry, corner) for index, entry in enumerate(found)]
        for split, found in entries.items()
    }
    if box_format.endswith("fraction"):
        return {split: _in_pixels(records, source) for split, records in splits.items()}
    if box_format == "centre":
        return splits
    for split, records in splits.items():
        _check_format([r.box for r in records if r.box != _NO_BOX], split, corner)
    return {split: list(map(_unless_fraction, records)) for split, records in splits.items()}


def area_of(box: Box) -> str | None:
    """The paper's class for a box in original pixels. A skipped record may have no box."""
    # Rounded, so that a box of exactly 64x64 is medium wherever its centre lies.
    area = round((box[2] - box[0]) * (box[3] - box[1]), 6)
    return AREAS[(area >= 64**2) + (area >= 128**2)] if area > 0 else None


def split_name(spelling: Any) -> str:
    return re.sub("^valid(ation)?$", "val", str(spelling).strip().lower())


def problems_of(splits: Mapping[str, Iterable[Record]]) -> list[str]:
    return [
        f"{split}[{record.index}]: {record.problem}"
        for split, records in splits.items()
        for record in records
        if record.problem
    ]


def refuse_problems(problems: Sequence[str]) -> None:
    if problems:
        advice = "Put them right, or pass --skip_invalid (a skipped test record counts as wrong)."
        raise UserError(listing(f"Invalid records: {len(problems)}", problems, advice))


def _read_entries(source: Source) -> dict[str, list[Any]]:
    entries: dict[str, list[Any]] = {}
    for name in source.annotation_files:
        for split, found in _entries_in_file(name, source.read(name)):
            if split in entries:
                files = ", ".join(source.annotation_files)
                raise UserError(f"The {split} split is given twice in {files}. Keep one.")
            entries[split] = found
    return entries


def _entries_in_file(name: str, content: bytes) -> Iterable[tuple[str, list[Any]]]:
    stem, suffix = name.lower().split(".")
    if suffix == "jsonl":
        data = [entry for _, entry in parse_json_lines(content, name)]
    else:
        data = parse_json(content, name)
    if isinstance(data, dict):
        return _entries_by_key(name, data)
    if not isinstance(data, list):
        raise UserError(f"{name} must hold a list of records, or one such list for each split.")
    if stem != "annotations":
        return [(split_name(stem), data)]
    splits: dict[str, list[Any]] = {}
    for number, entry in enumerate(data, 1):
        split = split_name(entry.get("split")) if isinstance(entry, dict) else ""
        if not _SPLIT.fullmatch(split):
            raise UserError(f'Record {number} of {name} needs a "split": train, val or test.')
        splits.setdefault(split, []).append(entry)
    return splits.items()


def _entries_by_key(name: str, data: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, found in data.items():
        if _SPLIT.fullmatch(split_name(key)):
            if not isinstance(found, list | None):
                raise UserError(f'"{key}" in {name} must be a list of records.')
            yield split_name(key), found or []
        elif isinstance(found, list) and any(isinstance(e, dict) and "ref_exp" in e for e in found):
            raise UserError(f'{name} has records under "{key}". Rename it train, val or test.')


def _record(index: int, entry: Any, corner: bool) -> Record:
    if not isinstance(entry, dict):
        return Record(index, problem="not a JSON object")
    readers = {
        "image": lambda: image_path(_text(entry, "image_name")),
        "story": lambda: _text(entry, "knowledge", "story"),
        "query": lambda: _text(entry, "ref_exp", "query"),
        "box": lambda: _box(entry.get("bbox"), corner),
        "level": lambda: _level(entry.get("level")),
    }
    fields: dict[str, Any] = {}
    problems = []
    for field, read in readers.items():
        try:
            fields[field] = read()
        except ValueError as problem:
            problems.append(str(problem))
    return Record(index, **fields, problem="; ".join(problems) or None)


def _text(entry: Mapping[str, Any], key: str, kind: str | None = None) -> str:
    text = "" if entry.get(key) is None else entry[key]
    if not isinstance(text, str):
        raise ValueError(f"{key} is not text")
    text.encode()  # half of a surrogate pair is no text either
    if kind != "story" and not text.strip():
        raise ValueError(f"{key} is missing or empty")
    if kind and (problem := text_problem(kind, text)):
        raise ValueError(problem)
    return text


def _box(bbox: Any, corner: bool) -> Box:
    try:
        x, y, width, height = (float(bbox[key]) for key in ("x", "y", "width", "height"))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"bbox needs the numbers x, y, width and height, not {bbox!r}") from None
    if not math.isfinite(x + y + width + height):
        raise ValueError(f"bbox is not finite: {bbox}")
    if corner:
        box = (x, y, x + width, y + height)
    else:
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if box[2] <= box[0] or box[3] <= box[1]:
        raise ValueError(f"bbox is empty: {bbox}")
    return box


def _level(value: Any) -> str | None:
    level = "" if value is None else str(value).strip().lower()
    if level and level not in LEVELS:
        raise ValueError(f"level is {value!r}, not easy, medium or hard")
    return level or None


def share_inside(box: Box, width: float = math.inf, height: float = math.inf) -> float:
    x1, y1, x2, y2 = box
    inside = max(0, min(x2, width) - max(x1, 0)) * max(0, min(y2, height) - max(y1, 0))
    return inside / ((x2 - x1) * (y2 - y1))


def _check_format(boxes: Sequence[Box], split: str, corner: bool) -> None:
    # Corners that are read as centres push boxes over the image's left and top edges.
    overhanging = sum(
        x1 + x2 >= -2 and y1 + y2 >= -2 and share_inside((x1, y1, x2, y2)) < 0.8
        for x1, y1, x2, y2 in boxes
    )
    misread = overhanging > max(0.05 * len(boxes), 1 if len(boxes) > 3 else 0)
    if sum(map(_is_fraction, boxes)) > len(boxes) / 2:
        remedy = "centre_fraction, or corner_fraction if x and y are the top-left corner"
        if corner or misread:
            remedy = "corner_fraction, since x and y are the top-left corner"
        raise UserError(
            f"The boxes of {split} only make sense as fractions of the image. "
            f"Pass --box_format {remedy}."
        )
    if misread and not corner:
        raise UserError(
            f"{overhanging} of the {len(boxes)} boxes of {split} only make sense if x and y are "
            "the top-left corner, but in SK-VG's layout they are the centre. Pass --box_format "
            "corner, or --box_format centre if these boxes really do leave the image."
        )


def _is_fraction(box: Box) -> bool:
    return box != _NO_BOX and max(box) < 2 and max(box[2] - box[0], box[3] - box[1]) < 1.1


def _unless_fraction(record: Record) -> Record:
    if not _is_fraction(record.box):
        return record
    problems = filter(None, (record.problem, "bbox is in fractions, but the others are in pixels"))
    return replace(record, box=_NO_BOX, problem="; ".join(problems))


def _in_pixels(records: Iterable[Record], source: Source) -> list[Record]:
    from data_pipelines.records.images import upright_size  # noqa: PLC0415 (seldom needed)

    @cache
    def size_of(image: str) -> tuple[int, int]:
        return upright_size(io.BytesIO(source.read(image)))

    def scaled(record: Record) -> Record:
        try:
            width, height = size_of(record.image)
        except OSError as error:
            problem = f"bbox is a fraction of an image whose size is unknown ({error})"
            return replace(record, box=_NO_BOX, problem=problem)
        x1, y1, x2, y2 = record.box
        return replace(record, box=(x1 * width, y1 * height, x2 * width, y2 * height))

    return [replace(r, box=_NO_BOX) if r.problem else scaled(r) for r in records]
