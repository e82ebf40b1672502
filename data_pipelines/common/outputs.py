"""The guard for every output flag: nothing that a user would miss is written over."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import fsspec
from filelock import FileLock

from data_pipelines.common.storage import absolute, is_local
from data_pipelines.errors import UserError

ANNOTATION_FILES = r"(annotations|train|val|valid|validation|test[ab]?)\.jsonl?"
_DATASET_FILES = re.compile(rf"{ANNOTATION_FILES}|images|links\.jsonl", re.I)
_RUN_FILES = re.compile(
    r"(config|tokenizer)\.json|(metrics|predictions)\.jsonl|checkpoints|tensorboard|\.lock"
    r"|(model|adapters)\.safetensors",
    re.I,
)

PathLike = str | os.PathLike[str]


def check_outputs(
    outputs: Mapping[str, PathLike | None],
    reads: Iterable[PathLike | None] = (),
    datasets: Iterable[PathLike] = (),
    folders: bool = False,
) -> None:
    """`outputs` is by flag. Folders among `reads` are read whole, unless they are runs.

    `datasets` are the folders that hold the annotations in use, or their zips. Any other
    dataset or run is known by what it holds.
    """
    in_use = [_resolved(dataset) for dataset in datasets]
    inputs = [*map(_resolved, filter(None, reads)), *in_use]
    taken: dict[str, str] = {}
    for flag, name in outputs.items():
        if name is None:
            continue
        path = _resolved(name)
        if (other := taken.setdefault(path, flag)) != flag:
            raise UserError(f"{other} and {flag} name the same file, {name}.")
        if not str(name) or (os.path.isdir(path) and not folders):
            raise UserError(f"{flag} takes a file, but {str(name)!r} is a folder.")
        spellings = dict.fromkeys((str(absolute(name)), path))
        owners = (_owner(spelling, in_use) for spelling in spellings)
        if found := next(filter(None, owners), None) or _same_file(path, inputs, in_use):
            raise UserError(f"{flag} {name} would overwrite {found}. Choose another path.")
        if is_local(absolute(path)) and not os.path.exists(path):
            above = next(folder for folder in Path(path).parents if folder.exists())
            if not (above.is_dir() and os.access(above, os.W_OK)):
                raise UserError(
                    f"{flag} {name} cannot be written: {above} is no folder to write in."
                )


@contextlib.contextmanager
def new_folder(out: Path) -> Iterator[Path]:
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
            shutil.rmtree(folder := scratch / "new", ignore_errors=True)
            folder.mkdir(parents=True)
            yield folder
            folder.replace(out)
        finally:
            shutil.rmtree(scratch)


def _resolved(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(path)) if "://" not in str(path) else str(path)


def _own_files(folder: str, in_use: list[str]) -> tuple[str, re.Pattern[str]] | None:
    """What kind of folder it is, and the names in it that belong to that kind."""
    files, path = fsspec.url_to_fs(folder)
    try:
        names = {os.path.basename(name).lower() for name in files.ls(path, detail=False)}
    except OSError:
        return None
    annotated = any(re.fullmatch(ANNOTATION_FILES, name) for name in names)
    if folder in in_use or "annotations.json" in names or (annotated and "images" in names):
        return "dataset", _DATASET_FILES
    if "config.json" in names and b"data_digest" in files.head(f"{path}/config.json"):
        return "run", _RUN_FILES
    return None


def _owner(path: str, in_use: list[str]) -> str | None:
    child = absolute(path)
    for folder in child.parents:
        suspect = _DATASET_FILES.fullmatch(child.name) or _RUN_FILES.fullmatch(child.name)
        # A dataset that has no links yet may be given them.
        if suspect and (child.name != "links.jsonl" or child.exists()):
            kind = _own_files(str(folder), in_use)
            if kind and kind[1].fullmatch(child.name):
                return f"the {kind[0]} {folder}'s own {child.name}"
        child = folder
    return None


def _same_file(path: str, inputs: list[str], in_use: list[str]) -> str | None:
    """By its identity on the disk, which every link and spelling shares."""
    if path in inputs:
        return f"{path}, which this command reads"
    for read in filter(os.path.exists, inputs if os.path.isfile(path) else ()):
        for file in _files_under(read, _own_files(read, in_use) if os.path.isdir(read) else None):
            if os.path.exists(file) and os.path.samefile(file, path):
                return f"{file}, which this command reads"
    return None


def _files_under(top: str, kind: tuple[str, re.Pattern[str]] | None) -> Iterator[str]:
    visited = set()
    yield top
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if folder == top and kind:
            subfolders[:], names = (list(filter(kind[1].fullmatch, n)) for n in (subfolders, names))
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()  # a link led back
        visited.add(real)
        yield from (os.path.join(folder, name) for name in names)
