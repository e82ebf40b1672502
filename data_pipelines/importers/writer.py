"""Writes a new dataset in SK-VG's layout, for the commands that convert other formats."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from data_pipelines.common.outputs import new_folder
from data_pipelines.records.scenes import NO_BOX, Box

Entry = dict[str, Any]  # a record as annotations.json holds it


def entry(image_name: str, query: str, box: Box | None, **optional: str | None) -> Entry:
    x1, y1, x2, y2 = box or NO_BOX
    bbox = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
    return {
        "image_name": image_name,
        "ref_exp": query,
        "bbox": {key: round(value, 3) for key, value in bbox.items()} if box else None,
        **{key: value for key, value in optional.items() if value},
    }


@contextlib.contextmanager
def new_dataset(out: Path) -> Iterator[Path]:
    with new_folder(out) as folder:
        (folder / "images").mkdir()
        yield folder


def write_annotations(folder: Path, splits: Mapping[str, Sequence[Entry]]) -> None:
    text = json.dumps({"box_format": "centre", **splits}, ensure_ascii=False, indent=1)
    (folder / "annotations.json").write_text(text + "\n", "utf-8", "backslashreplace")


def summary(splits: Mapping[str, Sequence[Entry]]) -> str:
    return "\n".join(
        f"{split}: {len({e['image_name'] for e in entries})} images, {len(entries)} queries"
        for split, entries in splits.items()
    )
