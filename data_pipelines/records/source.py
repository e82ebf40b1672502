"""A dataset's files as the user keeps them: in a folder or a zip, with or without a top folder."""

import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator

import fsspec

from data_pipelines.common.storage import absolute
from data_pipelines.errors import UserError

_ANNOTATIONS = re.compile(r"(annotations|train|val|valid|validation|test[ab]?)\.jsonl?", re.I)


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
        self.annotation_files = sorted(map(posixpath.basename, found))

    def read(self, path: str) -> bytes:
        return self._files.read(self._locate(path))

    def stamp(self, path: str) -> str:
        """Changes when the file does, and is cheap to get."""
        try:
            return self._files.stamp(self._locate(path))
        except OSError:
            return "missing"

    def _locate(self, path: str) -> str:
        path = posixpath.join(self._root, path)
        if found := next(filter(self._files.exists, _spellings(path)), None):
            return found
        raise FileNotFoundError(f"{path} is missing")


def _spellings(path: str) -> Iterator[str]:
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

    def read(self, path: str) -> bytes:
        return self._files.cat_file(f"{self._folder}/{path}")

    def stamp(self, path: str) -> str:
        info = self._files.info(f"{self._folder}/{path}")
        return f"{info['size']} {info.get('mtime')}"


class _Zip:
    """Read in place: no entry is ever written to disk under its own name."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.paths = {
            posixpath.normpath(entry.filename.replace("\\", "/")): entry
            for entry in archive.infolist()
        }

    def exists(self, path: str) -> bool:
        return path in self.paths

    def read(self, path: str) -> bytes:
        try:
            return self._archive.read(self.paths[path])
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise OSError(f"{path} cannot be unpacked ({error})") from None

    def stamp(self, path: str) -> str:
        return str(self.paths[path].CRC)


def open_source(name: str) -> Source:
    files, path = fsspec.url_to_fs(str(absolute(name)))
    if files.isdir(path):
        return Source(name, _Folder(files, path))
    if not files.exists(path):
        raise UserError(f"{name} does not exist. --data takes a folder or zip in SK-VG's layout.")
    try:
        return Source(name, _Zip(zipfile.ZipFile(files.open(path))))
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
