"""What release 0.1.0 stored still opens, gives the same boxes, and trains on as it would have.

The archive holds three runs that were stopped at step 12 of 20, with step 8 as their best.
"""

import json
import re
import tarfile

import numpy as np
import pytest

from data_pipelines.dataset.cache import prepare, source_of
from skvg_jax import train
from skvg_jax.config import base_config, load_config
from skvg_jax.inference.loading import load_method
from skvg_jax.inference.runs import Run
from skvg_jax.scoring.predictions import read_predictions
from tests.commands import DATA, call
from tests.runs import logged, saved_steps

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(DATA / "version1.tar.xz") as archive:
        archive.extractall(tmp_path / "tests/data", filter="data")
    monkeypatch.chdir(tmp_path)  # the runs name their data by a relative path
    return tmp_path / "tests/data/version1"


def assert_same_boxes(config, run, file):
    split = prepare(config.data).split("test")
    answers = dict(load_method(config, run).answer_split(split))
    expected = read_predictions(file, "test", split.records, source_of(config.data).sizes)
    assert len(expected) == 20
    for index, answer in expected.items():  # the file has each query's best three
        np.testing.assert_allclose(answers[index].boxes[:3], answer.boxes, atol=0.01)
        np.testing.assert_allclose(answers[index].scores[:3], answer.scores, atol=1e-5)


@pytest.mark.parametrize("name", ["kevili", "quickstart"])
def test_a_kevili_run_gives_the_same_boxes(stored, name):
    run = Run(str(stored / name))
    assert_same_boxes(run.config(), run, stored / f"{name}.predictions.jsonl")


@pytest.mark.xdist_group("stored levilm")
def test_a_levilm_run_and_its_converted_weights_give_the_same_boxes(stored):
    run = Run(str(stored / "levilm"))
    config = run.config()
    assert_same_boxes(config, run, stored / "levilm.predictions.jsonl")
    config.total_steps, config.pretrained.glip = 0, str(stored / "converted")
    config.data.tokenizer = str(run.folder)
    assert_same_boxes(config, None, stored / "levilm.predictions.jsonl")


@pytest.mark.parametrize(
    "name", ["kevili", pytest.param("levilm", marks=pytest.mark.xdist_group("stored levilm"))]
)
def test_a_run_resumes_from_its_own_config_with_the_same_losses(stored, name):
    """Without dropout, whose draws are not part of the format. 0.1.0 gave the expected values."""
    config = stored / name / "config.json"
    config.write_text(
        re.sub(r'("drop(out|_block|_path)": )[\d.]+', r"\g<1>0.0", config.read_text())
    )
    call(train, "--workdir", stored / name)
    expected = json.loads((DATA / "version1_resumed.json").read_text())[name]
    for key in ("step", "loss", "learning_rate", "gradient_norm"):
        np.testing.assert_allclose(logged(stored / name, key), expected[key], 1e-3)
    assert saved_steps(stored / name)[-1] == 20


def test_a_run_keeps_its_behaviour_under_a_config_with_later_settings(stored):
    run = Run(str(stored / "kevili"))
    config = run.config()
    assert config.data.keep_leaked
    config.data.keep_leaked = base_config().data.keep_leaked
    run.keep_behaviour(config)
    assert config.to_dict() == run.config().to_dict()


def test_a_run_keeps_the_size_of_its_stored_images(stored):
    run = Run(str(stored / "kevili"))
    config = run.config()
    config.data.stored_side = load_config("kevili").data.stored_side
    assert config.to_dict() != run.config().to_dict()
    run.keep_behaviour(config)
    assert config.to_dict() == run.config().to_dict()
