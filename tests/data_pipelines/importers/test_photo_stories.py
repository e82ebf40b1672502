"""The benchmark that is built from the corpus and a COCO file."""

import json

import pytest

from data_pipelines import from_corpus
from data_pipelines.errors import UserError
from data_pipelines.records.annotations import read_annotations
from data_pipelines.records.source import open_source
from tests.commands import call
from tests.datasets import encoded, picture, write_folder

STORIES = b"""## notes a.png
= p1 woman (0.42, 0.39); o1 cup (0.42, 0.40); x1 man
[Ann|p1] has a [cup|o1]. [Bo|x1] is away.
? hard p1 [Ann|p1]
? easy o1 the [cup|o1]
? absent x1 [Bo|x1]

## plain
= p1 man
[Al|p1] has no photo.
? hard p1 [Al|p1]
"""
CUP, ANN, OTHER, CROWD = [36, 22, 8, 8], [20, 10, 40, 30], [24, 10, 40, 30], [0, 0, 80.6, 50]


def build(folder, people):
    boxes = [(2, CUP, 0), (1, CROWD, 1), *((1, box, 0) for box in people)]
    coco = {
        "images": [{"id": 7, "file_name": "a.png", "width": 96, "height": 64}],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "cup"}],
        "annotations": [
            {"image_id": 7, "category_id": kind, "bbox": box, "iscrowd": crowd}
            for kind, box, crowd in boxes
        ],
    }
    files = {f"{split}/a.txt": STORIES for split in ("train", "val", "test")}
    write_folder(folder, files | {"a.png": encoded(picture()), "i.json": json.dumps(coco).encode()})
    arguments = "--corpus", folder, "--images", folder, "--instances", folder / "i.json"
    call(from_corpus, *arguments, "--out", folder / "out")
    return read_annotations(open_source(str(folder / "out")), "auto")["test"]


def test_each_box_is_found_by_its_category_and_centre(tmp_path):
    ann, cup, bo = build(tmp_path, [OTHER, ANN])
    assert (ann.box, cup.box, bo.absent) == ((20, 10, 60, 40), (36, 22, 44, 30), True)
    assert (ann.story, ann.level) == ("Ann has a cup. Bo is away.", "hard")
    assert (tmp_path / "out/images/a.png").exists()


def test_other_annotations_are_refused_and_leave_nothing(tmp_path):
    with pytest.raises(UserError, match=r"no person at \(0.42, 0.39\) of a.png"):
        build(tmp_path, [OTHER])
    assert not (tmp_path / "out").exists()
