"""`evaluate`: a table is right, or it is refused."""

import json
import shutil

import numpy as np
import pytest

from data_pipelines.dataset.cache import prepare
from data_pipelines.errors import UserError
from skvg_jax import evaluate, train
from tests.commands import ROOT, call
from tests.datasets import (
    bbox,
    config_for,
    edit_annotations,
    encoded,
    picture,
    red_boxes,
    write_answers,
)

METHOD = ("--config", ROOT / "tests/red_finder.py")


def table(*arguments):
    return json.loads(call(evaluate, *arguments, "--format", "json"))


def overall(*arguments):
    return [row["overall"] for row in table(*arguments)]


@pytest.fixture
def data(tmp_path):
    """With right answers to its test split in `right.jsonl`, beside it."""
    folder, corners = red_boxes(tmp_path / "data", val=4, test=4)
    write_answers(tmp_path / "right.jsonl", corners["test"])
    return folder


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


CONVENTIONS = {
    "xywh": lambda boxes, extent: xywh(boxes),
    "yxyx": lambda boxes, extent: boxes[:, [1, 0, 3, 2]],
    "xyxy_fraction": lambda boxes, extent: boxes / extent,
    "xywh_fraction": lambda boxes, extent: xywh(boxes / extent),
    "xyxy_percent": lambda boxes, extent: 100 * boxes / extent,
    "xyxy_1000": lambda boxes, extent: (1000 * boxes / extent).round(),
    "yxyx_1000": lambda boxes, extent: (1000 * boxes / extent).round()[:, [1, 0, 3, 2]],
}


@pytest.mark.parametrize("size", [(320, 240), (1920, 1080)])
@pytest.mark.parametrize("count", [2, 20])
def test_predictions_in_another_convention_are_named_and_then_read(tmp_path, size, count):
    data, corners = red_boxes(tmp_path / "data", size, test=count)
    boxes = corners["test"].copy()
    boxes[2::2] = boxes[:-2:2]  # a method that is often wrong
    expected = overall("--data", data, "--predictions", write_answers(tmp_path / "p", boxes))
    for name, convert in CONVENTIONS.items():
        file = write_answers(tmp_path / "p", convert(boxes, np.tile(size, 2)))
        with pytest.raises(UserError, match=f"Pass --prediction_format {name},"):
            table("--data", data, "--predictions", file)
        assert (
            overall("--data", data, "--predictions", file, "--prediction_format", name) == expected
        )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [(320, 240), (1280, 720)])
def test_a_poor_method_is_scored_and_not_taken_for_another_convention(tmp_path, size, seed):
    data, corners = red_boxes(tmp_path / "data", size, seed, test=40)
    centre = np.tile([0.4, 0.4, 0.6, 0.6], (40, 1)) * np.tile(size, 2)
    for boxes in (np.roll(corners["test"], 1, 0), centre):
        assert (
            overall("--data", data, "--predictions", write_answers(tmp_path / "p", boxes))[0] < 25
        )


def test_a_run_and_a_file_share_one_reading_of_the_boxes(tmp_path):
    def as_corners(x1, y1, x2, y2):
        return bbox(x1, y1, x2 - x1, y2 - y1)

    data, _ = red_boxes(tmp_path / "data", write=as_corners, test=3)
    for name in ("corner", "centre"):
        flags = ("--workdir", tmp_path / name, "--box_format", name, "--skip_invalid")
        call(train, *METHOD, "--data", data, *flags)
    run = ("--workdir", tmp_path / "corner")
    assert overall(*run, "--predictions", tmp_path / "corner/predictions.jsonl") == [100, 100]
    with pytest.raises(UserError, match="as centre and as corner"):
        table(*run, "--workdir", tmp_path / "centre")


def test_runs_on_different_data_share_no_table_and_changed_data_is_pointed_out(
    data, tmp_path, caplog
):
    other, _ = red_boxes(tmp_path / "other", seed=1, test=4)
    for folder in (data, other):
        call(train, *METHOD, "--data", folder, "--workdir", f"{folder}-run")
    runs = ("--workdir", f"{data}-run", "--workdir", f"{other}-run")
    with pytest.raises(UserError, match="different data"):
        table(*runs)
    assert "not the data" not in caplog.text
    assert overall(*runs, "--data", other) == [100, 100]
    assert caplog.text.count("not the data") == 1


def test_saved_predictions_are_refused_against_other_records(data, tmp_path):
    saved = tmp_path / "saved.jsonl"
    table(*METHOD, "--data", data, "--split", "validation", "--save_predictions", saved)
    flags = ("--data", data, "--predictions", saved)
    assert overall(*flags, "--split", "val") == [100]
    with pytest.raises(UserError, match="line 1, answers the val split, not test"):
        table(*flags)
    edit_annotations(data, lambda splits: splits["val"].reverse())
    with pytest.raises(UserError, match="answers other records"):
        table(*flags, "--split", "val")


def test_every_table_counts_the_unanswered_and_an_empty_file_is_refused(data, tmp_path):
    file = tmp_path / "right.jsonl"
    file.write_text("".join(file.read_text().splitlines(True)[:3]))
    flags = ("--data", data, "--predictions", file)
    [row] = table(*flags)
    assert (row["overall"], row["unanswered"]) == (75, 1)
    for style, ending in (("markdown", " 1 |"), ("csv", ",1"), ("latex", r"& 1 \\")):
        printed = call(evaluate, *flags, "--format", style)
        assert "unanswered" in printed.lower()
        assert any("right" in line and line.endswith(ending) for line in printed.splitlines())
    file.write_text("\n")
    with pytest.raises(UserError, match="it is empty"):
        table(*flags)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--published", "needs SK-VG's test split"),
        ("--config.seed=1", "runs no model"),
        ("--config.data.text=q", "runs no model"),
        ("--config.data.source=elsewhere", "replaces it"),
        ("--prediction_format=xyzw", "not one of"),
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(data, tmp_path, flag, cause):
    with pytest.raises(UserError, match=cause):
        table("--data", data, "--predictions", tmp_path / "right.jsonl", flag)


def test_a_file_can_be_labelled(data, tmp_path):
    flags = ("--predictions", tmp_path / "right.jsonl", "--config.label.method=Theirs")
    assert table("--data", data, *flags)[0]["method"] == "Theirs"


def test_a_method_gets_no_true_box_and_no_level(data):
    assert overall(*METHOD, "--data", data, "--config.model.fault=cheats") == [0]
    blind = prepare(config_for(data)).split("test").blind
    assert {(r.box, r.numbers, r.level) for r in blind.records} == {((0, 0, 0, 0), None, None)}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("fractions", r"test\[0\]: its boxes are fractions"),
        ("1000", "Set its box_format to xyxy_1000"),
        ("nan", r"test\[0\]: a box or score is not finite"),
        ("short", r"failed on test\[0\], images/test0.png"),
    ],
)
def test_a_methods_answers_pass_a_files_checks(data, fault, cause):
    with pytest.raises(UserError, match=cause):
        table(*METHOD, "--data", data, f"--config.model.fault={fault}")


def test_a_method_may_declare_its_box_format(data):
    flags = ("--config.model.fault=1000", "--config.model.box_format=xyxy_1000")
    assert overall(*METHOD, "--data", data, *flags) == [100]


def test_a_method_that_raises_names_the_record_and_keeps_its_answers(data, tmp_path):
    (data / "images/test2.png").write_bytes(encoded(picture(size=(640, 480))))  # nothing is red
    out, earlier = tmp_path / "out.jsonl", (tmp_path / "right.jsonl").read_bytes()
    for file in (out, tmp_path / "right.jsonl"):
        with pytest.raises(UserError, match=r"test\[2\], images/test2.png: ValueError.*red_finder"):
            table(*METHOD, "--data", data, "--save_predictions", file)
    [row] = table("--data", data, "--predictions", out)
    assert (row["overall"], row["unanswered"]) == (50, 2)
    assert (tmp_path / "right.jsonl").read_bytes() == earlier


def test_skipping_scores_every_source_alike(data, tmp_path):
    (data / "images/test1.png").unlink()
    file = ("--data", data, "--predictions", tmp_path / "right.jsonl", "--skip_invalid")
    assert overall(*file, *METHOD) == [75, 75]
    assert overall(*file) == [75]
    shutil.rmtree(data / "images")  # with annotations alone, no image is held against a file
    assert overall(*file) == [100]


def test_an_unknown_level_counts_and_gets_a_column(data, tmp_path):
    edit_annotations(data, lambda splits: splits["test"][0].update(level="Very  Hard"))
    [row] = table("--data", data, "--predictions", tmp_path / "right.jsonl")
    assert (row["overall"], row["level_very hard"]) == (100, 100)
    assert [row["queries"][c] for c in ("overall", "hard", "level_very hard")] == [4, 3, 1]
