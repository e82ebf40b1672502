"""Counts, shared images and the figure."""

import pytest
from PIL import Image

from data_pipelines.dataset.cache import prepare
from data_pipelines.viz.figure import statistics_figure
from tests.commands import refusal, run
from tests.datasets import bbox, config_for, encoded, files_of, picture, record, write_folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    red, blue, green = (picture(colour, (200, 150)) for colour in ("red", "blue", "green"))
    images = {"a.png": encoded(red), "b.png": encoded(blue), "c.png": encoded(green)}
    images["copy.bmp"] = encoded(blue, "BMP")
    splits = {
        "train": [record(level=None), record(knowledge="Ben waits.", level=None), record("b.png")],
        "val": [record("c.png", knowledge=None, ref_exp="a red ball", level="medium")],
        "test": [
            record(level="easy", bbox=bbox(100, 75, 64, 64)),
            record("copy.bmp", bbox=bbox(100, 75, 128, 128)),
            record("c.png"),
            record("gone.png"),
        ],
    }
    return write_folder(tmp_path_factory.mktemp("statistics") / "data", files_of(splits, images))


@pytest.mark.slow
def test_the_command_counts_finds_shared_images_and_draws(data, tmp_path):
    options = ("--skip_invalid", "--cache", data.parent / "cache", "--out", tmp_path / "plot.png")
    table, val, test = run("data_pipelines.statistics", "--data", data, *options).split("\n\n")
    assert [" ".join(line.replace("|", "").split()) for line in table.splitlines()[2:]] == [
        "train 2 3 3 0 0 1 2 3 0 0 0 0",
        "val 1 0 1 0 1 0 0 1 0 0 0 0",
        "test 3 3 3 1 0 2 0 1 1 1 0 1",
    ]
    assert val == "Images shared between train and val: 0"
    assert test.splitlines() == [
        "Images shared between train and test: 2",
        "  images/a.png",
        "  images/copy.bmp = images/b.png in train",
    ]
    with Image.open(tmp_path / "plot.png") as plot:
        assert plot.format == "PNG"


def test_the_plots_show_the_data(data):
    splits = prepare(config_for(data, text="qks", coref="rules", skip_invalid=True)).splits
    lengths, nouns, sizes, *samples = statistics_figure(list(splits.values())).axes
    bars = {bar.get_x(): bar.get_height() for bar in lengths.patches if bar.get_height()}
    assert bars == {2: 1, 9: 5}
    assert [label.get_text() for label in nouns.get_yticklabels()] == ["ball", "pilot"]
    assert [bar.get_width() for bar in nouns.patches] == [1, 6]
    assert [sum(stack.datavalues) for stack in sizes.containers] == [5, 1, 1]
    assert len(samples) == 6

    lengths, _, _, _ = statistics_figure([splits["val"]]).axes
    assert lengths.texts[0].get_text() == "no stories"


@pytest.mark.slow
def test_a_figure_that_could_not_be_saved_is_refused_at_once(data):
    out = data / "annotations.json"
    assert ".png" in refusal("data_pipelines.statistics", "--data", data, "--out", out)
