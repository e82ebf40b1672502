"""Writes a new dataset in SK-VG's layout, for the commands that convert other formats."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from data_pipelines.common.outputs import check_outputs
from data_pipelines.errors import UserError
from data_pipelines.records.scenes import Box

Entry = dict[str, Any]  # a record as annotations.json holds it


def entry(image_name: str, query: str, box: Box, **optional: str | None) -> Entry:
    x1, y1, x2, y2 = box
    bbox = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
    return {
        "image_name": image_name,
        "ref_exp": query,
        "bbox": {key: round(value, 3) for key, value in bbox.items()},
        **{key: value for key, value in optional.items() if value},
    }


@contextlib.contextmanager
def new_dataset(out: Path) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `out` only if the block ends well."""
    check_outputs({"--out": out}, folders=True)
    out = out.expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists and is left as it is. Give --out a new folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    # Its name is fixed, so that the next run removes what a killed one left.
    scratch = out.with_name(f".{out.name}.skvg-partial")
    with FileLock(scratch / "lock"):
        try:
            shutil.rmtree(folder := scratch / "dataset", ignore_errors=True)
            (folder / "images").mkdir(parents=True)
            yield folder
            folder.replace(out)
        finally:
            shutil.rmtree(scratch)


def write_annotations(folder: Path, splits: Mapping[str, Sequence[Entry]]) -> None:
    text = json.dumps({"box_format": "centre", **splits}, ensure_ascii=False, indent=1)
    (folder / "annotations.json").write_text(text + "\n", "utf-8", "backslashreplace")


def summary(splits: Mapping[str, Sequence[Entry]]) -> str:
    return "\n".join(
        f"{split}: {len({e['image_name'] for e in entries})} images, {len(entries)} queries"
        for split, entries in splits.items()
    )
