"""A dataset from Label Studio's JSON export of a project that uses `label_studio.xml`."""

import logging
import math
import os
import random
import re
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from data_pipelines.common.json_files import json_items
from data_pipelines.common.progress import track
from data_pipelines.common.storage import read_file
from data_pipelines.errors import UserError, listing
from data_pipelines.importers.writer import Entry, entry, new_dataset, write_annotations
from data_pipelines.records.images import open_photo, pixel_digest
from data_pipelines.records.scenes import Box

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_TRAIN_SHARE = 0.6

_log = logging.getLogger(__name__)


@dataclass
class Export:
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # by photo
    pixels: dict[str, str] = field(default_factory=dict)  # a digest of each photo's
    problems: list[str] = field(default_factory=list)
    unlabelled: int = 0  # tasks that were skipped, never submitted or given no box


def convert(
    file: Path, photos: Path, out: Path, seed: int = 0, skip_invalid: bool = False
) -> dict[str, list[Entry]]:
    with new_dataset(out) as folder:
        export = read_export(file, photos)
        if export.problems:
            headline = f"Invalid tasks and boxes: {len(export.problems)}, in {file}"
            if not skip_invalid:
                advice = "Put them right and export again, or pass --skip_invalid."
                raise UserError(listing(headline, export.problems, advice))
            _log.warning(listing(headline, export.problems, "These are left out."))
        if not export.entries:
            raise UserError(f"{file} has no submitted annotation with a story, box and query.")
        if export.unlabelled:
            _log.info("Tasks left out as skipped or without a box: %d", export.unlabelled)
        for name in export.entries:
            (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photos / name, folder / "images" / name)
        pixels = {name: export.pixels[name] for name in export.entries}
        splits = {
            split: [entry for name in names for entry in export.entries[name]]
            for split, names in split_images(pixels, seed).items()
        }
        write_annotations(folder, splits)
    return splits


def split_images(pixels: Mapping[str, str], seed: int) -> dict[str, list[str]]:
    """60% to train, as in the paper; val and test share the rest, and test gets an odd one.

    `pixels` has a digest for each photo's name. Copies of a photo count as one, and stay together.
    """
    copies: dict[str, list[str]] = defaultdict(list)
    for name in sorted(pixels):
        copies[pixels[name]].append(name)
    order = list(copies.values())
    random.Random(seed).shuffle(order)
    train = round(_TRAIN_SHARE * len(order))
    val = train + (len(order) - train) // 2
    parts = {"train": order[:train], "val": order[train:val], "test": order[val:]}
    return {split: sorted(chain(*part)) for split, part in parts.items() if part}


def read_export(file: Path, photos: Path) -> Export:
    export, finder = Export(), _PhotoFinder(photos)
    tasks = list(json_items(read_file(file), file))
    for place, task in track(tasks, "Reading tasks", len(tasks)):
        try:
            _add_task(export, task, finder)
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
            raise UserError(
                f"{file}, {place}, is not a task of Label Studio's export in the format JSON "
                "(JSON-MIN will not do), from a project with the config that --print_config prints."
            ) from None
    return export


def _add_task(export: Export, task: Mapping[str, Any], finder: "_PhotoFinder") -> None:
    results = [done["result"] for done in task["annotations"] if not done.get("was_cancelled")]
    boxes = [(region, result) for result in results for region in result if _is_box(region)]
    if not boxes:
        export.unlabelled += 1
        return
    url = task["data"]["image"]
    try:
        name = finder.find(url)
        image, size = open_photo(read_file(finder.folder / name), reduce=False)
        export.pixels[name] = pixel_digest(image)
    except OSError as problem:
        export.problems.append(f"task {task['id']} ({unquote(url)}): {problem}")
        return
    for number, (region, result) in enumerate(boxes, 1):
        try:
            entries = _entries(region, result, name, size)
            export.entries.setdefault(name, []).extend(entries)
        except ValueError as problem:
            export.problems.append(f"task {task['id']} ({name}), box {number}: {problem}")


def _is_box(region: Mapping[str, Any]) -> bool:
    return region["type"] == "rectanglelabels"  # relations between boxes are listed with them


def _entries(
    region: Mapping[str, Any], result: Sequence[Mapping[str, Any]], name: str, size: tuple[int, int]
) -> list[Entry]:
    """A box's query and level are further items of the result, which share its id."""
    own = [item for item in result if item.get("id") == region["id"]]
    queries = list(_values(own, "query", "text"))
    if not queries:
        raise ValueError("has no query")
    label = next(_values(own, "box", "rectanglelabels"), None)
    if label is None:
        raise ValueError("belongs to no story")
    story = " ".join(_values(result, label, "text"))
    if not story:
        raise ValueError(f"belongs to {label}, which is empty")
    shown = [int(region.get(key) or 0) for key in ("original_width", "original_height")]
    if all(shown) and not math.isclose(shown[0] / shown[1], size[0] / size[1], rel_tol=0.02):
        raise ValueError(
            f"was drawn on a {shown[0]}x{shown[1]} picture, but the photo is {size[0]}x{size[1]}"
        )
    box, level = _box(region["value"], size), next(_values(own, "level", "choices"), None)
    return [entry(name, query, box, knowledge=story, level=level) for query in queries]


def _values(items: Sequence[Mapping[str, Any]], control: str, kind: str) -> Iterator[str]:
    for item in items:
        if item.get("from_name") == control:
            yield from filter(None, map(str.strip, item["value"].get(kind, ())))


def _box(value: Mapping[str, float], size: tuple[int, int]) -> Box:
    """The upright box around a rectangle given in percent and turned about its first corner."""
    x, width = (float(value[key]) * size[0] / 100 for key in ("x", "width"))
    y, height = (float(value[key]) * size[1] / 100 for key in ("y", "height"))
    angle = math.radians(float(value.get("rotation") or 0))
    corners = [(across, down) for across in (0, width) for down in (0, height)]
    xs = [x + across * math.cos(angle) - down * math.sin(angle) for across, down in corners]
    ys = [y + across * math.sin(angle) + down * math.cos(angle) for across, down in corners]
    x1, y1, x2, y2 = max(min(xs), 0), max(min(ys), 0), min(max(xs), size[0]), min(max(ys), size[1])
    if not (x2 - x1 >= 1 and y2 - y1 >= 1):
        raise ValueError("covers less than a pixel of the photo")
    return x1, y1, x2, y2


class _PhotoFinder:
    """Matches the address that Label Studio gave a photo to the user's own file."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. --images takes the folder of photos.")
        self.folder = folder
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for parent, _, names in os.walk(folder, followlinks=True):
            for name in names:
                path = Path(parent, name).relative_to(folder).as_posix()
                self._by_name[_as_uploaded(name)].append(path)

    def find(self, url: str) -> str:
        address = urlsplit(url)
        if "local-files" in address.path:
            parts = _parts(parse_qs(address.query).get("d", [""])[0])
        else:
            parts = _parts(unquote(address.path))
        found = self._by_name.get(_as_uploaded(parts[-1]), [])
        if parts[-3:-2] == ["upload"]:  # upload/PROJECT/PREFIX-NAME keeps none of the folders
            name = _as_uploaded(_UPLOAD_PREFIX.sub("", parts[-1]))
            found = found or self._by_name.get(name, [])
        else:
            endings = {path: _shared_ending(parts, _parts(path)) for path in found}
            found = [path for path in found if 0 < endings[path] == max(endings.values())]
        if not found:
            raise FileNotFoundError(f"no such photo in {self.folder}")
        if len(found) > 1:
            raise OSError(f"could be any of {', '.join(sorted(found))}")
        return found[0]


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\]", unicodedata.normalize("NFC", path))


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of the shorter path if the longer one ends with it, or else 0."""
    length = min(len(first), len(second))
    return length if first[-length:] == second[-length:] else 0


def _as_uploaded(name: str) -> str:
    """Label Studio turns spaces into underscores and drops other marks. Accents may go too."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFD", name.strip()).replace(" ", "_"))
