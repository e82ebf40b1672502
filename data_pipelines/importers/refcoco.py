"""RefCOCO, RefCOCO+ and RefCOCOg, from TFDS's ref_coco, as records with no stories."""

import contextlib
import importlib.util
import io
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import ExifTags, Image

from data_pipelines.common.progress import track
from data_pipelines.errors import UserError
from data_pipelines.importers.writer import Entry, entry, new_dataset, write_annotations
from data_pipelines.records.annotations import split_name


def convert(
    dataset: str, out: Path, manual_dir: Path | None = None, tfds_dir: str | None = None
) -> dict[str, list[Entry]]:

    with new_dataset(out) as folder:
        builder = _prepared_builder(dataset, manual_dir, tfds_dir)
        splits = {}
        for split in builder.info.splits:
            entries = [
                found
                for example in _examples(builder, split)
                for found in _convert_example(example, folder / "images")
            ]
            splits[split_name(split)] = sorted(entries, key=lambda found: found["image_name"])
        write_annotations(folder, splits)
    return splits


def _prepared_builder(dataset: str, manual_dir: Path | None, tfds_dir: str | None) -> Any:

    builder = tfds.builder(f"ref_coco/{dataset}", data_dir=tfds_dir)
    if builder.is_prepared():
        return builder
    needed = ("refcoco.json", "coco_train2014")
    if manual_dir is None or not all((manual_dir / name).exists() for name in needed):
        raise UserError(
            f"TFDS has not built {builder.data_dir} yet, and cannot download it. Pass --manual_dir "
            "a folder with refcoco.json and coco_train2014/, made as the TFDS catalogue's page on "
            "ref_coco describes, or pass --tfds_dir the folder where it is already built."
        )
    if importlib.util.find_spec("pycocotools") is None:
        raise UserError("TFDS needs pycocotools to build ref_coco: pip install pycocotools")
    options = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=options)
    return builder


def _examples(builder: Any, split: str) -> Iterator[Mapping[str, Any]]:
    """With the images still encoded, and without the masks."""

    tf.config.set_visible_devices([], "GPU")
    wanted = {"image": True, "image/id": True, "objects": {"bbox", "refexp"}}
    decoders = tfds.decode.PartialDecoding(wanted, {"image": tfds.decode.SkipDecoding()})
    examples = builder.as_dataset(split, decoders=decoders)
    yield from track(examples, split, len(examples))


def _convert_example(example: Mapping[str, Any], images: Path) -> Iterator[Entry]:

    name = f"COCO_train2014_{int(example['image/id']):012d}.jpg"
    content = example["image"].numpy()
    with Image.open(io.BytesIO(content)) as image:
        width, height = image.size
        if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            (images / name).write_bytes(content)
        else:  # TFDS's boxes refer to the pixels as they are stored, so the tag has to go
            image.convert("RGB").save(images / name, quality=95)
    objects = example["objects"]
    boxes, texts = objects["bbox"].numpy().tolist(), objects["refexp"]["raw"].to_list()
    for (top, left, bottom, right), queries in zip(boxes, texts, strict=True):
        box = (left * width, top * height, right * width, bottom * height)
        yield from (entry(name, query.decode(), box) for query in queries)
