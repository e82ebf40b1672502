"""The prepared dataset: what it holds, when it is rebuilt, and what stops it."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import tensorflow_datasets as tfds
from PIL import Image

from data_pipelines.dataset import builder
from data_pipelines.dataset.cache import prepare
from data_pipelines.errors import UserError
from tests.commands import ROOT, refusal, run
from tests.datasets import (
    BOX,
    STORY,
    bbox,
    config_for,
    encoded,
    files_of,
    picture,
    record,
    write_folder,
    write_zip,
)

SPLITS = {
    "train": [
        record(),
        record("b.jpg"),
        record(knowledge="Ben is here."),
        record(ref_exp="a ball"),
    ],
    "test": [record("c.png", ref_exp="Anna's ball")],
}
COLOURS = {"a.png": "red", "b.jpg": "blue", "c.png": "green"}  # b.jpg is a PNG too
FILES = files_of(SPLITS, {name: encoded(picture(colour)) for name, colour in COLOURS.items()})

KILLED_WHILE_WRITING = """
import os, pathlib, signal, sys
from data_pipelines.dataset import builder
from data_pipelines.dataset import cache as prepared
from tests.datasets import config_for
builder.Skvg._examples = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
prepared.prepare(config_for(pathlib.Path(sys.argv[1])))
"""


@pytest.fixture
def data(tmp_path):
    return write_folder(tmp_path / "data", FILES)


@pytest.fixture
def flawed(tmp_path):
    splits = {
        "train": [record(), record("gone.png"), record(bbox=bbox(width=0)), record("cut.jpg")],
        "test": [record(ref_exp=None), record(bbox=bbox(78, 52)), record(bbox=bbox(500, 500))],
    }
    images = {"a.png": encoded(picture()), "cut.jpg": encoded(picture(), "JPEG")[:-200]}
    return write_folder(tmp_path / "data", files_of(splits, images))


def fail(*_):
    raise OSError("No space left on device")


def target_colour(split, scene=0):
    return pytest.approx(split.image(scene).getpixel((40, 25)), abs=3)


def test_tfds_loads_it_with_each_image_once(data):
    [info] = prepare(config_for(data)).folder.glob("*/*/dataset_info.json")
    examples = list(tfds.builder_from_directory(info.parent).as_data_source("train"))
    assert [example["image_name"] for example in examples] == [b"images/a.png", b"images/b.jpg"]
    first = examples[0]
    assert first["image"].shape == (64, 96, 3)
    assert list(first["stories"]) == [STORY.encode(), b"Ben is here."]
    assert list(first["queries"]["index"]) == [0, 3, 2]
    assert list(first["queries"]["story"]) == [0, 0, 1]
    assert tuple(first["queries"]["box"][0]) == BOX
    assert list(first["queries"]["level"]) == [b"hard"] * 3


def test_tfds_loads_the_links_parses_and_clusters(data):
    folder = prepare(config_for(data, text="qks", coref="rules")).folder / "skvg/1.0.0"
    scene, _ = tfds.builder_from_directory(folder).as_data_source("train")

    def words(table, text, **where):
        rows = (
            dict(zip(scene[table], row, strict=True))
            for row in zip(*scene[table].values(), strict=True)
        )
        return [text[row["start"] : row["end"]] for row in rows if where.items() <= row.items()]

    assert scene["image"].shape == (64, 96, 3)
    assert words("heads", "a ball", query=1) == ["ball"]
    assert words("mentions", STORY, query=0) == ["Anna", "pilot", "She"]
    assert words("clusters", STORY, story=0, cluster=0) == ["Anna", "pilot", "She"]
    assert words("story_parses", "Ben is here.", story=1, dep=b"nsubj") == ["Ben"]
    assert words("query_parses", "the pilot", query=2, tag=b"NN") == ["pilot"]


def test_boxes_stay_in_the_upright_originals_pixels(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    sideways = encoded(picture("red").transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    files = files_of({"test": [record("a.JPG")]}, {"a.JPG": sideways})
    config = config_for(write_folder(tmp_path / "data", files), stored_side=48)
    [(scene, image)] = prepare(config).split("test")
    assert (scene.size, image.size, next(scene.queries()).box) == ((96, 64), (48, 32), BOX)
    assert image.getpixel((20, 12)) == pytest.approx((255, 0, 0), abs=10)


@pytest.mark.parametrize(("drawn", "size"), [((), (48, 32)), (((30, 30), (72, 72)), (72, 48))])
def test_images_can_be_stored_at_the_largest_size_that_the_model_sees(data, drawn, size):
    config = config_for(data, stored_side=0, sides=(48, 48))
    config.augment.sides = drawn
    assert prepare(config).split("test").image(0).size == size


def test_a_zip_gives_the_same_data_and_is_never_unpacked(data, tmp_path):
    files = {f"SK-VG.v1/{name}": content for name, content in FILES.items()}
    archive = write_zip(tmp_path / "data.zip", files | {"SK-VG.v1/../../stray.txt": b"stray"})
    assert prepare(config_for(archive)).digest == prepare(config_for(data)).digest
    assert not [*tmp_path.rglob("stray.txt"), *tmp_path.parent.glob("stray.txt")]


def test_it_is_reused_until_the_source_changes(data, monkeypatch):
    first = prepare(config_for(data))
    with monkeypatch.context() as patch:
        patch.setattr(builder, "Skvg", fail)
        assert prepare(config_for(data)).folder == first.folder

    picture("yellow").save(data / "images/c.png")
    repainted = prepare(config_for(data))
    assert target_colour(repainted.split("test")) == (255, 255, 0)

    write_folder(data, files_of(SPLITS | {"test": [record("b.jpg")]}, {}))
    relabelled = prepare(config_for(data))
    assert target_colour(relabelled.split("test")) == (0, 0, 255)
    assert len({first.digest, repainted.digest, relabelled.digest}) == 3


def test_a_failed_build_leaves_nothing(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(builder.Skvg, "_examples", fail)
        prepare(config_for(data))
    assert not any(path.is_dir() for path in (tmp_path / "cache/datasets").iterdir())
    assert target_colour(prepare(config_for(data)).split("train"), 1) == (0, 0, 255)


@pytest.mark.slow
def test_a_killed_build_is_done_again(data, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, data], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("incomplete*"))
    assert target_colour(prepare(config_for(data)).split("train"), 1) == (0, 0, 255)
    assert not list(tmp_path.rglob("incomplete*"))


@pytest.mark.slow
def test_all_invalid_records_are_reported_in_one_pass(flawed, tmp_path):
    message = refusal("data_pipelines.prepare", "--data", flawed, "--cache", tmp_path / "cache")
    for cause in (
        "Invalid records: 5",
        "train[1]: images/gone.png is missing",
        "train[2]: bbox is empty",
        "train[3]: images/cut.jpg: ",
        "test[0]: ref_exp is missing",
        "test[2]: the box lies outside its 96x64 image",
        "--skip_invalid",
    ):
        assert cause in message


def test_skipped_records_keep_their_place_and_need_the_flag_every_time(flawed):
    test = prepare(config_for(flawed, skip_invalid=True)).split("test")
    assert [bool(found.problem) for found in test.records] == [True, False, True]
    [query] = test.scenes[0].queries()
    assert (query.index, query.box) == (1, (58, 37, 98, 67))  # it overhangs a little
    with pytest.raises(UserError, match="Invalid records: 5"):
        prepare(config_for(flawed))


@pytest.mark.slow
def test_links_are_written_and_kept_under_their_resolver(data, tmp_path):
    file = tmp_path / "links.jsonl"
    options = ("--coref", "rules", "--cache", tmp_path / "cache", "--links", file)
    printed = run("data_pipelines.prepare", "--data", data, *options)
    links = [json.loads(line) for line in file.read_text().splitlines()]
    assert [(link["split"], link["index"]) for link in links] == [
        *(("train", index) for index in range(4)),
        ("test", 0),
    ]
    assert links[0]["head"] == [4, 9]
    assert {STORY[start:end] for start, end in links[0]["mentions"]} == {"Anna", "pilot", "She"}

    prepared = prepare(config_for(data, text="qks", coref="rules"))
    assert printed == f"{prepared.folder}\n"
    [stored] = prepared.folder.glob("links.jsonl")
    assert "-rules-" in stored.parent.name
    assert stored.read_text() == file.read_text()

    shutil.copy(file, data)
    given = prepare(config_for(data, text="qks", coref="given"))
    assert given.split("train").scenes == prepared.split("train").scenes


def test_a_changed_image_of_the_same_size_and_time_is_noticed_and_a_touched_one_is_not(tmp_path):
    red, blue = (encoded(picture(colour), "BMP") for colour in ("red", "blue"))
    data = write_folder(tmp_path / "data", files_of({"test": [record("a.bmp")]}, {"a.bmp": red}))
    file, first = data / "images/a.bmp", prepare(config_for(data))
    file.touch()
    assert prepare(config_for(data)).folder == first.folder
    before = file.stat()
    file.write_bytes(blue)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert target_colour(prepare(config_for(data)).split("test")) == (0, 0, 255)


def test_a_training_image_that_is_held_out_too_is_left_out_and_named(data, caplog):
    (data / "images/c.png").write_bytes(encoded(picture("blue"), "BMP"))
    prepared = prepare(config_for(data))
    for keep, names in ((True, {"images/a.png", "images/b.jpg"}), (False, {"images/a.png"})):
        [train] = prepared.for_fitting(["train"], keep)
        assert {scene.image_name for scene in train.scenes if scene.stories} == names
    assert "images/b.jpg = images/c.png in test" in caplog.text
    write_folder(data, files_of(SPLITS | {"val": [record()]}, {}))
    with pytest.raises(UserError, match=r"(?s)No image is left.*keep_leaked"):
        prepare(config_for(data)).for_fitting(["train"], False)
