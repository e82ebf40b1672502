"""Where files are kept, and how they are read and replaced, on a local disk or in a bucket."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from etils import epath
from filelock import FileLock

from data_pipelines.errors import UserError

DEFAULT_CACHE = "~/.cache/skvg-jax"

_Loads = Callable[[bytes], Any]

# Buckets are read with gcsfs. Through TensorFlow, it could take an accelerator before we hide it.
os.environ.setdefault("EPATH_USE_TF", "0")


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    name = os.fspath(path)
    return epath.Path(name if "://" in name else os.path.abspath(os.path.expanduser(name)))


def is_local(path: epath.Path) -> bool:
    return "://" not in str(path)


def cache_folder(chosen: str = "") -> epath.Path:
    return absolute(chosen or os.environ.get("SKVG_CACHE") or DEFAULT_CACHE)


def replace_text(path: epath.Path, lines: Iterable[str]) -> None:
    """Readers see the old file or the whole new one."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w") as file:
            file.writelines(lines)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def json_lines(values: Iterable[Any]) -> Iterator[str]:
    return (json.dumps(value) + "\n" for value in values)


def parse_json(content: bytes, name: str, loads: _Loads = json.loads) -> Any:
    try:
        return loads(content)
    except ValueError as error:
        raise UserError(f"{name} is not valid JSON in UTF-8: {error}") from None


def parse_json_lines(
    content: bytes, name: str, loads: _Loads = json.loads
) -> Iterator[tuple[int, Any]]:
    """Each value with its line number."""
    for number, line in enumerate(content.splitlines(), 1):
        if line.strip():
            yield number, parse_json(line, f"{name}, line {number},", loads)


@contextlib.contextmanager
def build_once(folder: epath.Path) -> Iterator[bool]:
    """Yields whether `folder` still has to be filled, while other local processes wait.

    A folder counts only once the block has ended well; what a killed process left is removed.
    """
    marker = folder / "complete"
    if marker.exists():
        yield False
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock") if is_local(folder) else contextlib.nullcontext():
        if marker.exists():
            yield False
            return
        folder.rmtree(missing_ok=True)
        folder.mkdir()
        try:
            yield True
        except BaseException:
            folder.rmtree(missing_ok=True)
            raise
        marker.touch()


def digest(*groups: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in itertools.chain(*groups):
        total.update(part + b"\0")
    return total.hexdigest()[:20]
