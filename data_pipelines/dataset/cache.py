"""From a source to a prepared dataset: built on first use, and again when the source changes."""

import contextlib
import hashlib
import io
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipelines.common.storage import build_once, cache_folder, digest, replace_text
from data_pipelines.dataset import links
from data_pipelines.dataset.splits import PreparedDataset, PreparedSplit
from data_pipelines.errors import UserError, listing
from data_pipelines.importers import generated
from data_pipelines.records import annotations
from data_pipelines.records.analysis import RULES_VERSION
from data_pipelines.records.annotations import Record, Splits, problems_of
from data_pipelines.records.images import open_image, stored_jpeg
from data_pipelines.records.scenes import Query, Scene, Story
from data_pipelines.records.source import Source, open_source

FORMAT_VERSION = 2

_log = logging.getLogger(__name__)

# For each image, its width and height, or else why it cannot be read.
_Sizes = Mapping[str, tuple[int, int] | str]


def source_of(config: ConfigDict) -> Source:
    if config.source:
        return open_source(config.source)
    if not any(config.generated):
        raise UserError("Say where the dataset is with --data, a folder or zip in SK-VG's layout.")
    name = "-".join(map(str, (f"v{generated.VERSION}", *config.generated)))
    folder = cache_folder(config.cache) / "generated" / name
    with build_once(folder) as needed:
        if needed:
            generated.write_dataset(folder, config.generated)
    return open_source(str(folder))


def prepare(config: ConfigDict) -> PreparedDataset:
    """`config` is an experiment's `data` section."""
    source = source_of(config)
    splits = annotations.read_annotations(source, config.box_format)
    images = sorted({record.image for records in splits.values() for record in records} - {""})
    key = digest(
        [repr((FORMAT_VERSION, config.stored_side, config.box_format)).encode()],
        map(source.read, source.annotation_files),
        (source.stamp(image).encode() for image in images),
    )
    folder = cache_folder(config.cache) / "datasets" / key
    with build_once(folder) as needed:
        if needed:
            _build(folder, source, splits, images, config)
    manifest = json.loads((folder / "manifest.json").read_text())
    splits = _checked(splits, manifest["sizes"], config.skip_invalid)
    if problems := problems_of(splits):
        _log.warning(listing(f"Skipping invalid records: {len(problems)}", problems))

    prepared = {
        name: PreparedSplit(name, records, _scenes(records, manifest["sizes"]), folder)
        for name, records in splits.items()
    }
    if config.text == "qks":
        folder, prepared = _linked(folder, prepared, source, config)
    return PreparedDataset(prepared, folder, manifest["digest"])


def _linked(
    dataset: epath.Path, splits: Mapping[str, PreparedSplit], source: Source, config: ConfigDict
) -> tuple[epath.Path, dict[str, PreparedSplit]]:
    """The splits with their links, and the folder that holds those and a linked TFDS dataset."""
    given = links.given_links(source) if config.coref == "given" else None
    maker = re.sub(r"\W", "_", config.spacy_model)[-100:] if given is None else digest([given])
    folder = dataset / f"links-v{RULES_VERSION}-{config.coref}-{maker}"
    scenes = {name: split.scenes for name, split in splits.items()}
    with build_once(folder) as needed:
        if needed and given is None:
            links.write_analyses(folder, scenes, config.coref, config.spacy_model)
        content = (folder / "links.jsonl").read_bytes() if given is None else given
        parses = {name: links.parses_file(folder, name) for name in splits if given is None}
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
    with tempfile.TemporaryDirectory() as scratch:
        files = {image: Path(scratch, str(number)) for number, image in enumerate(images)}

        def store(image: str) -> tuple[tuple[int, int] | str, bytes]:
            try:
                content = source.read(image)
                picture = open_image(io.BytesIO(content))
            except OSError as error:
                return str(error) if image in str(error) else f"{image}: {error}", b""
            files[image].write_bytes(stored_jpeg(picture, config.stored_side))
            return picture.size, hashlib.sha256(content).digest()

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            stored = list(tqdm(pool.map(store, images), "Images", len(images), disable=None))
        sizes = {image: size for image, (size, _) in zip(images, stored, strict=True)}
        splits = _checked(splits, sizes, config.skip_invalid)
        scenes = {name: _scenes(records, sizes) for name, records in splits.items()}
        if not any(scenes.values()):
            raise UserError(listing("No record is valid:", problems_of(splits)))
        written = {n: PreparedSplit(n, splits[n], scenes[n], folder) for n in splits}
        _write_tfds(folder, written, lambda name, n: files[scenes[name][n].image_name].read_bytes())
    content = (
        repr((name, query.index, scene.image_name, story.text, query.text, query.box)).encode()
        for name in sorted(scenes)
        for scene in scenes[name]
        for story in scene.stories
        for query in story.queries
    )
    content_digest = digest(content, (image_digest for _, image_digest in stored))
    manifest = {"version": FORMAT_VERSION, "digest": content_digest, "sizes": sizes}
    replace_text(folder / "manifest.json", [json.dumps(manifest)])


def _checked(splits: Splits, sizes: _Sizes, skip_invalid: bool) -> Splits:
    def checked(record: Record) -> Record:
        size = sizes.get(record.image)
        if isinstance(size, str):
            return replace(record, problem="; ".join(filter(None, (record.problem, size))))
        if size and not record.problem and annotations.share_inside(record.box, *size) < 0.25:
            return replace(record, problem=f"the box lies outside its {size[0]}x{size[1]} image")
        return record

    splits = {name: list(map(checked, records)) for name, records in splits.items()}
    if not skip_invalid:
        annotations.refuse_problems(problems_of(splits))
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
