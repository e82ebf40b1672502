"""From a source to a prepared dataset: built on first use, and again when the source changes."""

import contextlib
import hashlib
import json
import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from data_pipelines.common.progress import track
from data_pipelines.common.storage import (
    bucket_copy,
    build_once,
    cache_folder,
    digest,
    replace_text,
)
from data_pipelines.config import stored_side
from data_pipelines.dataset import links
from data_pipelines.dataset.splits import PreparedDataset, PreparedSplit
from data_pipelines.errors import UserError, listing
from data_pipelines.importers import generated
from data_pipelines.records import annotations
from data_pipelines.records.analysis import RULES_VERSION
from data_pipelines.records.annotations import Record, Splits, problems_of
from data_pipelines.records.box_formats import share_inside
from data_pipelines.records.images import open_photo, pixel_digest, stored_jpeg
from data_pipelines.records.scenes import Query, Scene, Story
from data_pipelines.records.source import Source, open_source

FORMAT_VERSION = 4


_log = logging.getLogger(__name__)

# For each image, its width and height, or else why it cannot be read.
_Sizes = Mapping[str, tuple[int, int] | str]


def source_of(config: ConfigDict) -> Source:
    if config.source:
        return open_source(config.source)
    if not any(config.generated):
        raise UserError("Say where the dataset is with --data, a folder or zip in SK-VG's layout.")
    name = "-".join(map(str, (f"v{generated.VERSION}", config.generator, *config.generated)))
    folder = cache_folder(config.cache) / "generated" / name
    with build_once(folder) as needed:
        if needed:
            generated.write_dataset(
                folder, config.generated, generated.GENERATORS[config.generator]
            )
    return open_source(str(folder))


def prepare(config: ConfigDict) -> PreparedDataset:
    """`config` is an experiment's `data` section."""
    source = source_of(config)
    splits = annotations.read_annotations(source, config.box_format)
    images = sorted({record.image for records in splits.values() for record in records} - {""})
    key = digest(
        [repr((FORMAT_VERSION, stored_side(config), config.box_format)).encode()],
        map(source.read, source.annotation_files),
        [_images_digest(source, images, config.cache)],
    )
    folder = cache_folder(config.cache) / "datasets" / key
    with build_once(folder, bucket_copy(folder, config.cache)) as needed:
        if needed:
            _build(folder, source, splits, images, config)
    manifest = json.loads((folder / "manifest.json").read_text())
    splits = _checked(splits, manifest["sizes"], source, config.skip_invalid)
    if problems := problems_of(splits):
        _log.warning(listing(f"Skipping invalid records: {len(problems)}", problems))

    prepared = {
        name: PreparedSplit(name, records, _scenes(records, manifest["sizes"]), folder)
        for name, records in splits.items()
    }
    if config.text == "qks":
        folder, prepared = _linked(folder, prepared, source, config)
    return PreparedDataset(prepared, folder, manifest["digest"], manifest["pixels"])


def _images_digest(source: Source, images: list[str], cache: str) -> bytes:
    """Of their content, which is read again only if one of them has been touched."""

    def content_digest(image: str) -> bytes:
        try:
            return hashlib.sha256(source.read(image)).digest()
        except OSError as error:
            return ascii(str(error)).encode()

    stamps = (
        ascii((str(source.location), image, source.stamp(image))).encode() for image in images
    )
    folder = cache_folder(cache) / "stamps" / digest(stamps)
    with build_once(folder, bucket_copy(folder, cache)) as needed:
        if needed:
            (folder / "digest").write_text(digest(_in_threads(content_digest, images, "Reading")))
    return (folder / "digest").read_bytes()


def _in_threads[T](function: Callable[[str], T], images: list[str], label: str) -> list[T]:
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 16)) as pool:
        return list(track(pool.map(function, images), f"{label} images", len(images)))


def _linked(
    dataset: epath.Path, splits: Mapping[str, PreparedSplit], source: Source, config: ConfigDict
) -> tuple[epath.Path, dict[str, PreparedSplit]]:
    """The splits with their links, and the folder that holds those and a linked TFDS dataset."""
    given = links.given_links(source) if config.coref == "given" else None
    maker = re.sub(r"\W", "_", config.spacy_model)[-100:] if given is None else digest([given])
    folder = dataset / f"links-v{RULES_VERSION}-{config.coref}-{maker}"
    scenes = {name: split.scenes for name, split in splits.items()}
    with build_once(folder, bucket_copy(folder, config.cache)) as needed:
        if needed and given is None:
            links.write_analyses(folder, scenes, config.coref, config.spacy_model)
        content = (folder / "links.jsonl").read_bytes() if given is None else given
        parses = {n: (links.parses_file(folder, n), scenes[n]) for n in splits if given is None}
        linked = {
            name: replace(splits[name], scenes=its_scenes, parses=parses.get(name))
            for name, its_scenes in links.with_links(scenes, content).items()
        }
        if needed:
            _write_tfds(folder, linked, lambda name, scene: linked[name].jpeg(scene))
    return folder, linked


def _write_tfds(
    folder: epath.Path, splits: Mapping[str, PreparedSplit], jpeg_of: Callable[[str, int], bytes]
) -> None:
    from data_pipelines.dataset.builder import Skvg  # noqa: PLC0415 (TFDS)

    content = {name: (list(s.analysed_scenes()), s.records) for name, s in splits.items()}
    with contextlib.redirect_stdout(None):  # it announces a download that never happens
        Skvg(folder, content, jpeg_of).download_and_prepare()


def _build(
    folder: epath.Path, source: Source, splits: Splits, images: list[str], config: ConfigDict
) -> None:
    # A file with no name, which no kill can leave behind.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        places: dict[str, tuple[int, int]] = {}  # of each JPEG in it: length and offset
        pixels: dict[str, str] = {}
        writing = threading.Lock()

        def store(image: str) -> tuple[tuple[int, int] | str, bytes]:
            try:
                content = source.read(image)
                photo = open_photo(content)
                whole = photo if photo.image.size == photo.size else open_photo(content, False)
            except OSError as error:
                return str(error) if image in str(error) else f"{image}: {error}", b""
            pixels[image] = pixel_digest(whole.image)
            jpeg = stored_jpeg(photo.image, stored_side(config))
            with writing:
                places[image] = len(jpeg), scratch.tell()
                scratch.write(jpeg)
            return photo.size, hashlib.sha256(content).digest()

        def jpeg_of(split: str, scene: int) -> bytes:
            return os.pread(scratch.fileno(), *places[scenes[split][scene].image_name])

        stored = _in_threads(store, images, "Storing")
        scratch.flush()
        sizes = {image: size for image, (size, _) in zip(images, stored, strict=True)}
        splits = _checked(splits, sizes, source, config.skip_invalid)
        scenes = {name: _scenes(records, sizes) for name, records in splits.items()}
        if not any(scenes.values()):
            raise UserError(listing("No record is valid:", problems_of(splits)))
        written = {n: PreparedSplit(n, splits[n], scenes[n], folder) for n in splits}
        _write_tfds(folder, written, jpeg_of)
    content = (
        repr((name, query.index, scene.image_name, story.text, query.text, query.box)).encode()
        for name in sorted(splits)
        for scene in _scenes((record for record in splits[name] if not record.absent), sizes)
        for story in scene.stories
        for query in story.queries
    )
    content_digest = digest(content, (image_digest for _, image_digest in stored))
    manifest = {
        "version": FORMAT_VERSION,
        "digest": content_digest,
        "sizes": sizes,
        "pixels": pixels,
    }
    replace_text(folder / "manifest.json", [json.dumps(manifest)])


def _checked(splits: Splits, sizes: _Sizes, source: Source, skip_invalid: bool) -> Splits:
    def checked(records: list[Record]) -> Iterator[Record]:
        found = [sizes.get(record.image, "") for record in records]
        extents = np.array([(1, 1) if isinstance(size, str) else size for size in found])
        shares = share_inside(np.array([record.box for record in records]), extents)
        for record, size, share in zip(records, found, shares, strict=True):
            if isinstance(size, str):
                yield record.with_problem(size) if size else record
            elif share < 0.25 and not (record.problem or record.absent):
                yield record.with_problem(f"the box lies outside its {size[0]}x{size[1]} image")
            else:
                yield record

    splits = {name: list(checked(records)) for name, records in splits.items()}
    if not skip_invalid:
        annotations.refuse_problems(problems_of(splits), source.name)
    return splits


def _scenes(records: Iterable[Record], sizes: _Sizes) -> list[Scene]:
    grouped: dict[str, dict[str, list[Query]]] = {}
    for record in records:
        if not record.problem:
            queries = grouped.setdefault(record.image, {}).setdefault(record.story, [])
            queries.append(Query(record.query, record.index, record.box))
    return [
        Scene(
            image,
            (int(sizes[image][0]), int(sizes[image][1])),
            tuple(Story(text, tuple(queries)) for text, queries in stories.items()),
        )
        for image, stories in grouped.items()
    ]
