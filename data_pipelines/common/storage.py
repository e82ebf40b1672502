"""Where files are kept, and how they are read and replaced, on a local disk or in a bucket."""

import contextlib
import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from errno import EACCES, EDQUOT, EEXIST, EFBIG, ENOSPC, ENOTDIR, EPERM, EROFS
from typing import IO, Any

import fsspec
from etils import epath
from filelock import FileLock

from data_pipelines.common.limits import read_limited
from data_pipelines.common.progress import progress
from data_pipelines.errors import UserError

DEFAULT_CACHE = "~/.cache/skvg-jax"

_MARKER = "complete"
_NO_ROOM = (ENOSPC, EDQUOT, EFBIG, EROFS, EACCES, EPERM, ENOTDIR, EEXIST)

# Buckets are read with gcsfs. Through TensorFlow, it could take an accelerator before we hide it.
os.environ.setdefault("EPATH_USE_TF", "0")
os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # or it asks a cloud's metadata server about us
# A remembered listing would hide what other hosts, and Orbax, have written since.
for _protocol in ("gs", "gcs"):
    fsspec.config.conf.setdefault(_protocol, {}).setdefault("use_listings_cache", False)


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    name = os.fspath(path)
    return epath.Path(name if "://" in name else os.path.abspath(os.path.expanduser(name)))


def is_local(path: epath.Path) -> bool:
    return "://" not in str(path)


def cache_folder(chosen: str = "") -> epath.Path:
    """Always on a local disk, since what it holds is mapped or read by ArrayRecord."""
    return next(filter(is_local, _caches(chosen)))


def _caches(chosen: str) -> list[epath.Path]:
    return [
        absolute(name) for name in (chosen, os.environ.get("SKVG_CACHE"), DEFAULT_CACHE) if name
    ]


def bucket_copy(folder: epath.Path, chosen: str) -> epath.Path | None:
    """Where a folder of the cache is shared, if the cache that was chosen is a bucket."""
    cache = _caches(chosen)[0]
    return None if is_local(cache) else cache / os.path.relpath(folder, cache_folder(chosen))


def local_copy(name: str) -> str:
    """A path as it is, or the cache's copy of a file or folder in a bucket."""
    if is_local(absolute(name)):
        return name
    files, path = fsspec.url_to_fs(name)
    if not (found := files.find(path, detail=True)):
        raise UserError(f"{name} does not exist.")
    folder = cache_folder() / "downloads" / digest([repr(sorted(found.items())).encode()])
    with build_once(folder) as needed:
        if needed:
            files.get(path, str(folder / "copy"), recursive=True)
    return str(folder / "copy")


def copy_files(source: epath.Path, target: epath.Path) -> None:
    """To or from a bucket. Markers go last, so that a folder never seems complete too soon."""
    files, root = fsspec.url_to_fs(str(source))
    for path in sorted(files.find(root), key=lambda path: path.endswith(_MARKER)):
        relative = os.path.relpath(path, root)
        (target / relative).parent.mkdir(parents=True, exist_ok=True)
        (source / relative).copy(target / relative, overwrite=True)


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
    if not is_local(path):  # an object appears whole, once it is uploaded
        with tempfile.NamedTemporaryFile(mode) as file:
            yield file
            file.flush()
            epath.Path(file.name).copy(path, overwrite=True)
        return
    is_device = os.path.exists(path) and not os.path.isfile(path)
    path = path if is_device else epath.Path(os.path.realpath(path))
    partial = path if is_device else path.with_name(f".{os.getpid()}-{path.name[:50]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open(mode) as opened:
            yield opened
        if not is_device:
            partial.replace(path)
    finally:
        if not is_device:
            partial.unlink(missing_ok=True)


def replace_text(path: str | os.PathLike[str], lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(lines)


@contextlib.contextmanager
def build_once(folder: epath.Path, shared: epath.Path | None = None) -> Iterator[bool]:
    """Yields whether `folder` still has to be filled, while other local processes wait.

    A folder counts only once the block has ended well; what a killed process left is removed.
    Other hosts get it through its `shared` copy in a bucket.
    """
    marker = folder / _MARKER
    with cache_errors_explained(folder.parent), contextlib.ExitStack() as held:
        if not marker.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(folder.parent)
            with progress(f"Waiting for another process to build {folder}"):
                held.enter_context(FileLock(f"{folder}.lock"))
        is_shared = shared is not None and (shared / _MARKER).exists()
        if marker.exists():
            yield False
        else:
            folder.rmtree(missing_ok=True)
            folder.mkdir()
            try:
                with progress(f"Building {folder}"):
                    if shared and is_shared:
                        copy_files(shared, folder)
                    yield not is_shared
            except BaseException:
                folder.rmtree(missing_ok=True)
                raise
            marker.touch()
        if shared and not is_shared:
            with progress(f"Copying {folder} to {shared}"):
                copy_files(folder, shared)


def _remove_abandoned(parent: epath.Path) -> None:
    for lock in parent.glob("*.lock"):
        folder = lock.with_name(lock.name.removesuffix(".lock"))
        with contextlib.suppress(OSError), FileLock(lock, timeout=0):  # held, or another user's
            if not (folder / _MARKER).exists():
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
