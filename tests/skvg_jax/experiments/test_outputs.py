"""No command writes over what it reads, a dataset's files or a run's."""

import json
import os

import pytest

from data_pipelines import prepare, statistics
from data_pipelines.errors import UserError
from skvg_jax import evaluate, predict, train
from tests.commands import ROOT, call
from tests.datasets import contents, red_boxes, write_answers

CONFIG = ROOT / "tests/red_finder.py"
SCORE = (evaluate, "--data", "data", "--predictions", "p.jsonl")
COMMANDS = {
    "save": (*SCORE, "--save_predictions"),
    "report": (*SCORE, "--report"),
    "links": (prepare, "--data", "data", "--coref", "rules", "--links"),
    "statistics": (statistics, "--data", "data", "--out"),
    "predict": (
        predict,
        "--config",
        CONFIG,
        "--image",
        "data/images/test0.png",
        "--query=a",
        "--out",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    data, corners = red_boxes(folder / "data", test=2)
    write_answers(folder / "p.jsonl", corners["test"])
    call(train, "--config", CONFIG, "--data", data, "--workdir", folder / "run")
    (folder / "soft.png").symlink_to("data/images/test0.png")
    (folder / "shortcut").symlink_to("data/images")
    os.link(data / "images/test0.png", folder / "hard.png")
    (data / "images/test1.png").rename(folder / "original.png")
    (data / "images/test1.png").symlink_to(folder / "original.png")
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "out",
    [
        "data/images/test0.png",
        "run/../data/images/new.png",
        "soft.png",
        "hard.png",
        "shortcut/test0.png",
    ],
)
def test_an_image_is_safe_under_any_name(folder, command, out):
    before = contents(folder)
    with pytest.raises(UserError, match="would overwrite"):
        call(*COMMANDS[command], out)
    assert contents(folder) == before


@pytest.mark.parametrize("command", ["save", "report"])
@pytest.mark.parametrize(
    "out",
    [
        *("p.jsonl", "original.png", "data/annotations.json", "data/test.jsonl"),
        *("run/predictions.jsonl", "run/config.json", "run/checkpoints/1/x"),
    ],
)
def test_inputs_and_the_own_files_of_a_dataset_or_any_run_are_safe(folder, command, out):
    before = contents(folder)
    with pytest.raises(UserError, match="would overwrite"):
        call(*COMMANDS[command], out)
    assert contents(folder) == before


def test_other_files_may_be_written_beside_them_again_and_again(folder):
    for _ in range(2):
        call(
            evaluate,
            "--workdir",
            "run",
            "--save_predictions",
            "run/val.jsonl",
            "--report",
            "data/r.html",
        )
    assert len((folder / "run/val.jsonl").read_text().splitlines()) == 2
    with pytest.raises(UserError, match="the same file"):
        call(*COMMANDS["save"], "x", "--report", "./x")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metrics.jsonl", '{"epoch": 5}'),
        ("checkpoints/7/mine.txt", "mine"),
        ("config.json", json.dumps({"version": 1})),
        ("config.json", "not JSON"),
    ],
)
def test_train_leaves_a_folder_that_is_not_a_run_untouched(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"neither empty nor a run|another program|not valid JSON"):
        call(train, "--config", CONFIG, "--data", "data", "--workdir", tmp_path)
    assert contents(tmp_path) == before
