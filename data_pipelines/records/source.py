"""A dataset's files as the user keeps them: in a folder or a zip, with or without a top folder."""

import contextlib
import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, Any

import fsspec
import numpy as np
from jaxtyping import Float

from data_pipelines.common.limits import read_limited
from data_pipelines.common.outputs import ANNOTATION_FILES
from data_pipelines.common.storage import absolute, file_stamp, is_local
from data_pipelines.errors import UserError

_ANNOTATIONS = re.compile(ANNOTATION_FILES, re.I)


class Source:
    """Paths are relative to the folder that holds the annotations."""

    def __init__(self, name: str, files: "_Folder | _Zip") -> None:
        self.name, self._files = name, files
        found = [path for path in files.paths if _ANNOTATIONS.fullmatch(posixpath.basename(path))]
        if not found:
            raise UserError(
                f"{name} has no annotations.json, annotations.jsonl or train/val/test.json[l]."
            )
        top = min(path.count("/") for path in found)
        found = [path for path in found if path.count("/") == top]
        roots = sorted({posixpath.dirname(path) for path in found})
        if len(roots) > 1:
            raise UserError(f"{name} holds several datasets ({', '.join(roots)}). Choose one.")
        self._root = roots[0]
        self._sizes: dict[str, tuple[int, int] | str] = {}
        # The folder that holds the annotations, or the zip
        self.location = absolute(name) / (self._root if isinstance(files, _Folder) else "")
        self.annotation_files = sorted(map(posixpath.basename, found))

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return read_limited(file, path, self._files.size(self._locate(path)))

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        try:
            with self._files.open(self._locate(path)) as file:
                yield file
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise OSError(f"{path} cannot be unpacked ({error})") from None

    def stamp(self, path: str) -> str:
        """Changes when the file does, and is cheap to get."""
        try:
            return self._files.stamp(self._locate(path))
        except OSError:
            return "missing"

    def sizes(self, images: Sequence[str]) -> Float[np.ndarray, "images 2"]:
        """Upright widths and heights; infinite where the image is missing or unreadable."""
        found = (self.size_or_problem(image) for image in images)
        return (
            np.reshape([(np.inf,) * 2 if isinstance(s, str) else s for s in found], (-1, 2)) * 1.0
        )

    def size_or_problem(self, image: str) -> tuple[int, int] | str:
        if image not in self._sizes:
            try:
                with self.open(image) as file:
                    from data_pipelines.records.images import upright_size  # noqa: PLC0415 (slow)

                    self._sizes[image] = upright_size(file)
            except OSError as error:
                self._sizes[image] = str(error)
        return self._sizes[image]

    def _locate(self, path: str) -> str:
        path = posixpath.join(self._root, path)
        if found := next(filter(self._files.exists, spellings(path)), None):
            return found
        raise FileNotFoundError(f"{path} is missing")


def spellings(path: str) -> Iterator[str]:
    """The names under which another system may have saved the file."""
    stem, extension = posixpath.splitext(path)
    for name in (path, stem + extension.upper(), stem + extension.lower()):
        # macOS writes accents decomposed, and its zips do not declare that they are in UTF-8.
        for form in (name, *(unicodedata.normalize(kind, name) for kind in ("NFC", "NFD"))):
            yield form
            yield form.encode(errors="surrogateescape").decode("cp437")


class _Folder:
    def __init__(self, files: fsspec.AbstractFileSystem, folder: str) -> None:
        self._files, self._folder = files, folder.rstrip("/")
        paths = files.ls(folder, detail=False)
        if not any(_ANNOTATIONS.fullmatch(posixpath.basename(path)) for path in paths):
            paths = files.find(folder, maxdepth=2)
        self.paths = [posixpath.relpath(path, folder) for path in paths]

    def exists(self, path: str) -> bool:
        return self._files.isfile(f"{self._folder}/{path}")

    def open(self, path: str) -> IO[bytes]:
        return self._files.open(f"{self._folder}/{path}")

    def size(self, path: str) -> int:
        return self._files.size(f"{self._folder}/{path}")

    def stamp(self, path: str) -> str:
        return file_stamp(f"{self._folder}/{path}")


class _Bucket(_Folder):
    """One listing answers for every file, which would otherwise cost a request or three."""

    @cached_property
    def _listing(self) -> dict[str, dict[str, Any]]:
        found = self._files.find(self._folder, detail=True)
        return {posixpath.relpath(path, self._folder): entry for path, entry in found.items()}

    def exists(self, path: str) -> bool:
        return path in self._listing

    def size(self, path: str) -> int:
        return self._listing[path]["size"]

    def stamp(self, path: str) -> str:
        return repr(sorted(self._listing[path].items()))


class _Zip:
    """Read in place: no entry is ever written to disk under its own name."""

    def __init__(self, files: fsspec.AbstractFileSystem, path: str) -> None:
        self._archive, self._stamp = zipfile.ZipFile(files.open(path)), _stamp(files, path)
        self.paths = {
            posixpath.normpath(entry.filename.replace("\\", "/")): entry
            for entry in self._archive.infolist()
        }

    def exists(self, path: str) -> bool:
        return path in self.paths

    def open(self, path: str) -> IO[bytes]:
        return self._archive.open(self.paths[path])

    def size(self, path: str) -> int:
        return self.paths[path].file_size

    def stamp(self, path: str) -> str:
        return self._stamp


def _stamp(files: fsspec.AbstractFileSystem, path: str) -> str:
    return file_stamp(path) if "file" in files.protocol else files.ukey(path)


def open_source(name: str) -> Source:
    files, path = fsspec.url_to_fs(str(absolute(name)))
    if files.isdir(path):
        return Source(name, (_Folder if is_local(absolute(name)) else _Bucket)(files, path))
    if not files.exists(path):
        raise UserError(f"{name} does not exist. --data takes a folder or zip in SK-VG's layout.")
    try:
        return Source(name, _Zip(files, path))
    except zipfile.BadZipFile:
        raise UserError(
            f"{name} is neither a folder nor a complete zip file. --data takes the folder or zip "
            "that holds the annotations and images/."
        ) from None


def image_path(image_name: str) -> str:
    """Where an image lies in the dataset. Raises ValueError for a name that leads out of it."""
    name = posixpath.normpath(unicodedata.normalize("NFC", image_name.strip()).replace("\\", "/"))
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", name) or "\0" in name:
        raise ValueError(f"image_name {image_name!r} reaches outside the images folder")
    return f"images/{name}"
