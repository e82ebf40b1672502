"""Where files are kept, and how they are read and replaced, on a local disk or in a bucket."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from errno import EACCES, EDQUOT, EEXIST, EFBIG, ENOSPC, ENOTDIR, EPERM, EROFS
from typing import IO, Any

from etils import epath
from filelock import FileLock

from data_pipelines.common.limits import read_limited
from data_pipelines.common.progress import progress
from data_pipelines.errors import UserError

DEFAULT_CACHE = "~/.cache/skvg-jax"

_NO_ROOM = (ENOSPC, EDQUOT, EFBIG, EROFS, EACCES, EPERM, ENOTDIR, EEXIST)

# Buckets are read with gcsfs. Through TensorFlow, it could take an accelerator before we hide it.
os.environ.setdefault("EPATH_USE_TF", "0")


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    name = os.fspath(path)
    return epath.Path(name if "://" in name else os.path.abspath(os.path.expanduser(name)))


def is_local(path: epath.Path) -> bool:
    return "://" not in str(path)


def cache_folder(chosen: str = "") -> epath.Path:
    return absolute(chosen or os.environ.get("SKVG_CACHE") or DEFAULT_CACHE)


def read_file(name: str | os.PathLike[str]) -> bytes:
    path = absolute(name)
    with path.open("rb") as file:
        return read_limited(file, path, path.stat().length)


def file_stamp(path: str | os.PathLike[str]) -> str:
    """Changes when the file does: unlike the time of modification, `ctime` cannot be set back."""
    found = os.stat(path)
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


@contextlib.contextmanager
def replacing(name: str | os.PathLike[str], mode: str = "w") -> Iterator[IO[Any]]:
    """Readers see the old file or the whole new one. A device or pipe is written as it is."""
    path = absolute(name)
    is_device = is_local(path) and os.path.exists(path) and not os.path.isfile(path)
    path = epath.Path(os.path.realpath(path)) if is_local(path) and not is_device else path
    partial = path if is_device else path.with_name(f".{os.getpid()}-{path.name[:50]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open(mode) as file:
            yield file
        if not is_device:
            partial.replace(path)
    finally:
        if not is_device:
            partial.unlink(missing_ok=True)


def replace_text(path: str | os.PathLike[str], lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(lines)


@contextlib.contextmanager
def build_once(folder: epath.Path) -> Iterator[bool]:
    """Yields whether `folder` still has to be filled, while other local processes wait.

    A folder counts only once the block has ended well; what a killed process left is removed.
    """
    marker = folder / "complete"
    if marker.exists():
        yield False
        return
    with cache_errors_explained(folder.parent), contextlib.ExitStack() as held:
        folder.parent.mkdir(parents=True, exist_ok=True)
        if is_local(folder):
            _remove_abandoned(folder.parent)
            with progress(f"Waiting for another process to build {folder}"):
                held.enter_context(FileLock(f"{folder}.lock"))
        if marker.exists():
            yield False
            return
        folder.rmtree(missing_ok=True)
        folder.mkdir()
        try:
            with progress(f"Building {folder}"):
                yield True
        except BaseException:
            folder.rmtree(missing_ok=True)
            raise
        marker.touch()


def _remove_abandoned(parent: epath.Path) -> None:
    for lock in parent.glob("*.lock"):
        folder = lock.with_name(lock.name.removesuffix(".lock"))
        with contextlib.suppress(OSError), FileLock(lock, timeout=0):  # held, or another user's
            if not (folder / "complete").exists():
                folder.rmtree(missing_ok=True)


@contextlib.contextmanager
def cache_errors_explained(folder: epath.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise UserError(
            f"The cache {folder} cannot be written ({error.strerror}). Make room, or set "
            "SKVG_CACHE (or data.cache) to another folder."
        ) from None


def digest(*groups: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in itertools.chain(*groups):
        total.update(part + b"\0")
    return total.hexdigest()[:20]
