"""RefCOCO through TFDS's own builder, on a tiny manual download."""

import json
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from tensorflow_datasets.datasets.ref_coco import ref_coco_dataset_builder

from data_pipelines.dataset.cache import prepare
from data_pipelines.errors import UserError
from data_pipelines.importers.refcoco import convert
from tests.datasets import BOX, config_for, encoded, picture, write_folder

SPLITS = ("train", "val", "testA", "testB")
OBJECTS = {(20, 10, 40, 30): ["dark patch", "café sign"], (0, 32.25, 96, 31.75): ["floor"]}


def write_download(folder, dataset="refcoco+"):
    files, refs, images = {}, [], {}
    for number, split in enumerate(SPLITS):
        name = f"COCO_train2014_{number:012d}.jpg"
        exif = Image.Exif()
        exif[274] = 6 if split == "val" else 1
        files[f"coco_train2014/{name}"] = encoded(picture(), "JPEG", exif=exif)
        images[number] = {"info": {"file_name": name, "width": 96, "height": 64}, "anns": []}
        for place, (box, texts) in enumerate(OBJECTS.items()):
            outline = [[0, 0, 9, 0, 9, 9]]
            target = {
                "id": place,
                "area": 1,
                "bbox": box,
                "category_id": 1,
                "segmentation": outline,
            }
            images[number]["anns"].append(target)
            sentences = [{"sent_id": i, "raw": text} for i, text in enumerate(texts)]
            where = {"dataset": dataset, "dataset_partition": "unc", "split": split}
            refs.append(
                where | {"image_id": number, "ref_id": place, "ann": target, "sentences": sentences}
            )
    files["refcoco.json"] = json.dumps({"ref": refs, "coco_anns": images}).encode()
    return write_folder(folder, files)


def test_refcoco_becomes_a_dataset_with_no_stories(tmp_path, monkeypatch):
    # TFDS needs pycocotools only for masks, which are not read.
    stand_in = SimpleNamespace(__spec__=ModuleSpec("pycocotools", None))
    monkeypatch.setitem(sys.modules, "pycocotools", stand_in)
    monkeypatch.setattr(ref_coco_dataset_builder, "_compute_mask", lambda *_: np.ones((64, 96)))
    download, built = write_download(tmp_path / "download"), str(tmp_path / "tfds")
    entries = convert("refcocoplus_unc", tmp_path / "data", download, built)

    splits = prepare(config_for(tmp_path / "data", text="q")).splits
    assert set(splits) == {"train", "val", "testa", "testb"}
    for number, name in enumerate(SPLITS):
        [scene] = splits[name.lower()].scenes
        assert (scene.image_name, scene.size) == (
            f"images/COCO_train2014_{number:012d}.jpg",
            (96, 64),
        )
        assert [story.text for story in scene.stories] == [""]
        assert [(query.text, query.box) for query in scene.queries()] == [
            ("dark patch", BOX),
            ("café sign", BOX),
            ("floor", (0, 32.25, 96, 64)),
        ]
    assert convert("refcocoplus_unc", tmp_path / "again", tfds_dir=built) == entries


def test_a_missing_download_says_what_to_do(tmp_path):
    with pytest.raises(UserError, match="--manual_dir"):
        convert("refcocog_umd", tmp_path / "data", tmp_path, str(tmp_path / "tfds"))
    assert not (tmp_path / "data").exists()
