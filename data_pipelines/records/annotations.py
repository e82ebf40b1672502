"""Annotation files to checked records."""

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from data_pipelines.common.json_files import json_items
from data_pipelines.common.limits import text_problem
from data_pipelines.common.storage import digest
from data_pipelines.errors import UserError, listing
from data_pipelines.records.box_formats import ANNOTATION_FORMATS
from data_pipelines.records.format_check import check_annotation_format
from data_pipelines.records.scenes import NO_BOX, Box
from data_pipelines.records.source import Source, image_path

LEVELS = ("easy", "medium", "hard")
AREAS = ("small", "medium", "large")

_SPLIT = re.compile(r"train|val|test[ab]?")


@dataclass(frozen=True, slots=True)
class Record:
    index: int
    image: str = ""  # its path in the source
    story: str = ""
    query: str = ""
    box: Box = NO_BOX
    level: str | None = None
    problem: str | None = None  # why the record cannot be used
    absent: bool = False  # the target is not in the picture, which `"bbox": null` says
    numbers: Box | None = field(default=None, compare=False)  # the box as the file has it
    best_guess: float | None = None  # the chance of being right without following a relation

    def with_problem(self, problem: str, **changes: Any) -> "Record":
        return replace(self, problem="; ".join(filter(None, (self.problem, problem))), **changes)


Splits = dict[str, list[Record]]


def read_annotations(source: Source, box_format: str, only: str | None = None) -> Splits:
    """Every record of every split, or of the split `only`. Invalid ones carry their problem.

    A `box_format` of "auto" is the one that the dataset declares, or else SK-VG's own, after a
    check that the boxes make sense that way.
    """
    entries, declared = _read_entries(source)
    for name in (box_format, *declared):
        if name not in ("auto", *ANNOTATION_FORMATS):
            known = ", ".join(ANNOTATION_FORMATS)
            raise UserError(f"Unknown box format {reprlib.repr(name)}. Choose from {known}.")
    if len(named := sorted({box_format, *declared} - {"auto"})) > 1:
        raise UserError(
            f"The box_format of {source.name} is given as {' and as '.join(named)}. A dataset has "
            "one, and if it declares it, needs no --box_format."
        )
    if not entries:
        raise UserError(f"{source.name} has no records under train, val or test.")
    if only is not None and split_name(only) not in entries:
        raise UserError(f"{source.name} has no {only} split; it has {', '.join(entries)}.")
    splits = {
        split: [_record(index, entry) for index, entry in enumerate(found)]
        for split, found in entries.items()
        if only is None or split == split_name(only)
    }
    boxes = [(r.image, r.numbers) for records in splits.values() for r in records if r.numbers]
    check_annotation_format(boxes, source, named[0] if named else None)
    box_format = named[0] if named else "centre"
    return {split: _with_boxes(records, box_format, source) for split, records in splits.items()}


def values_of(source: Source, split: str, key: str) -> list[str]:
    """Each record's value under any key, as text. It is "-" where there is none."""
    entries = [e if isinstance(e, dict) else {} for e in _read_entries(source)[0][split]]
    if not any(key in entry for entry in entries):
        keys = ", ".join(sorted({name for entry in entries for name in entry}))
        raise UserError(f"No record of the {split} split has the key {key!r}. They have: {keys}.")
    values = (_level(e.get(key)) if key == "level" else e.get(key) for e in entries)
    texts = ("" if v is None else v if isinstance(v, str) else json.dumps(v) for v in values)
    return [" ".join(text.split()).encode(errors="replace").decode() or "-" for text in texts]


def digest_of(records: Iterable[Record]) -> str:
    """Of what the file says, however its boxes are read."""
    return digest(ascii((r.image, r.story, r.query, r.numbers)).encode() for r in records)


def levels_of(records: Iterable[Record]) -> list[str]:
    return [*LEVELS, *sorted({record.level for record in records if record.level} - set(LEVELS))]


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


def refuse_problems(problems: Sequence[str], source: str) -> None:
    if problems:
        advice = "Put them right, or pass --skip_invalid (a skipped test record counts as wrong)."
        raise UserError(listing(f"Invalid records: {len(problems)}, in {source}", problems, advice))


def _read_entries(source: Source) -> tuple[dict[str, list[Any]], list[Any]]:
    """Each split's entries, and every box format that is declared."""
    entries: dict[str, list[Any]] = {}
    declared = []
    for name in source.annotation_files:
        items = list(json_items(source.read(name), f"{source.name}: {name}"))
        for split, found in _entries_in_file(name, items):
            if split in entries:
                files = ", ".join(source.annotation_files)
                raise UserError(f"The {split} split is given twice in {files}. Keep one.")
            entries[split] = found
        objects = (item for _, item in items if isinstance(item, dict))
        declared += [o["box_format"] for o in objects if o.get("box_format") is not None]
    return {split: found for split, found in entries.items() if found}, declared


def _entries_in_file(name: str, items: list[tuple[str, Any]]) -> Iterable[tuple[str, list[Any]]]:
    stem = name.lower().partition(".")[0]
    only = items[0][1] if len(items) == 1 else None
    if isinstance(only, dict) and not {"image_name", "ref_exp", "bbox"} & set(only):
        return _entries_by_key(name, only)
    if stem != "annotations":
        return [(split_name(stem), [entry for _, entry in items])]
    splits: dict[str, list[Any]] = {}
    for place, entry in items:
        split = split_name(entry.get("split")) if isinstance(entry, dict) else ""
        if not _SPLIT.fullmatch(split):
            raise UserError(f'{name}, {place}, needs a "split": train, val or test.')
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


def _record(index: int, entry: Any) -> Record:
    if not isinstance(entry, dict):
        return Record(index, problem="not a JSON object")
    fields: dict[str, Any] = {}
    readers: dict[str, Callable[[], Any]] = {
        "image": lambda: image_path(_text(entry, "image_name")),
        "story": lambda: _text(entry, "knowledge", "story"),
        "query": lambda: _text(entry, "ref_exp", "query"),
        "absent": lambda: entry.get("bbox", "missing") is None,
        "numbers": lambda: None if fields["absent"] else _numbers(entry.get("bbox")),
        "level": lambda: _level(entry.get("level")),
        "best_guess": lambda: _chance(entry.get("best_guess")),
    }
    problems = []
    for name, read in readers.items():
        try:
            fields[name] = read()
        except ValueError as problem:
            problems.append(str(problem))
    return Record(index, **fields, problem="; ".join(problems) or None)


def _chance(value: Any) -> float | None:
    if value is not None and (type(value) not in (int, float) or not 0 <= value <= 1):
        raise ValueError(f"best_guess is {reprlib.repr(value)}, not a number from 0 to 1")
    return value


def _text(entry: Mapping[str, Any], key: str, kind: str | None = None) -> str:
    text = "" if entry.get(key) is None else entry[key]
    if not isinstance(text, str):
        raise ValueError(f"{key} is not text")
    if kind != "story" and not text.strip():
        raise ValueError(f"{key} is missing or empty")
    if kind and (problem := text_problem(kind, text)):
        raise ValueError(problem)
    text.encode()  # half of a surrogate pair is no name either
    return text


def _numbers(bbox: Any) -> Box:
    try:
        x, y, width, height = (float(bbox[key]) for key in ("x", "y", "width", "height"))
    except (KeyError, TypeError, ValueError, OverflowError):
        given = reprlib.repr(bbox)
        raise ValueError(f"bbox needs the numbers x, y, width and height, not {given}") from None
    if not abs(x) + abs(y) + abs(width) + abs(height) < 1e9:
        raise ValueError(f"bbox is not finite, or far beyond any image: {reprlib.repr(bbox)}")
    return x, y, width, height


def _level(value: Any) -> str | None:
    level = unicodedata.normalize("NFKC", "" if value is None else str(value))
    return " ".join(level.lower().split()).rstrip(".").encode(errors="replace").decode() or None


def _with_boxes(records: Sequence[Record], box_format: str, source: Source) -> list[Record]:
    reading = ANNOTATION_FORMATS[box_format]
    numbers = np.array([record.numbers or NO_BOX for record in records])
    sizes = source.sizes([record.image for record in records]) if reading.whole else None

    def with_box(record: Record, box: list[float]) -> Record:
        x1, y1, x2, y2 = box
        if not record.numbers:
            return record
        if not math.isfinite(x1 + y1 + x2 + y2):
            cause = source.size_or_problem(record.image)
            return record.with_problem(f"bbox is a share of an image of unknown size ({cause})")
        if x2 <= x1 or y2 <= y1:
            return record.with_problem(f"bbox is empty: {record.numbers}")
        if not reading.whole and max(box) < 2 and max(x2 - x1, y2 - y1) < 1.1:
            return record.with_problem("bbox is in fractions, but the others are in pixels")
        return replace(record, box=(x1, y1, x2, y2))

    with np.errstate(invalid="ignore"):
        return list(map(with_box, records, reading.corners(numbers, sizes).tolist()))
