import socket

import pytest

from data_pipelines.errors import UserError
from skvg_jax.config import load_config
from skvg_jax.core.settings import refuse_idle
from tests.commands import refusal


def test_overrides_take_the_type_of_what_they_replace():
    overrides = ["epochs=3", "remat=true", "data.sides=[320, 320]", "pretrained.bert=1e3"]
    config = load_config("kevili:q", [f"--config.{override}" for override in overrides])
    assert (config.epochs, config.remat, config.data.sides) == (3.0, True, (320, 320))
    assert (config.pretrained.bert, config.data.text) == ("1e3", "q")


@pytest.mark.parametrize(
    ("spec", "override", "message"),
    [
        ("kevilli", "seed=0", "one of: cast, kevili, levilm, quickstart, relations, vlm"),
        ("levilm:ft,qsk", "seed=0", r"at most one of ft\|lp\|zs"),
        ("levilm:ft,lp", "seed=0", "Unknown variant"),
        ("kevili", "batchsize=8", "Did you mean batch_size"),
        ("kevili", "learning_rate=1", "Did you mean optimizer.learning_rate"),
        ("kevili", "batch_size=eight", "batch_size takes a"),
        ("kevili", "batch_size=0", "at least 1"),
        ("levilm", "data.coref=rule", "Choose from fastcoref, rules"),
        ("levilm", "pretrained.glip=", 'Name the weights, or say "random"'),
    ],
)
def test_a_mistake_says_what_to_do(spec, override, message):
    with pytest.raises(UserError, match=message):
        load_config(spec, [f"--config.{override}"])


@pytest.mark.slow
def test_a_hub_that_cannot_be_reached_says_what_to_do(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        arguments = ["--config", "kevili", "--config.data.generated=(20,3,7)"]
        message = refusal("skvg_jax.train", *arguments, "--workdir", tmp_path / "run")
    assert "could not be fetched" in message and "local path" in message


def own_config(tmp_path, statement):
    lines = ("config = load_config('kevili')", statement, "return config")
    header = "from skvg_jax.config import load_config\ndef get_config():"
    (tmp_path / "mine.py").write_text("\n    ".join((header, *lines)))
    return load_config(str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("config.batch_sise = 8", "Did you mean batch_size"),
        ("config.data.augment.flips = 0.0", "Did you mean data.augment.flip"),
        ("config.learning_rate = 1.0", "Did you mean optimizer.learning_rate"),
        ("config.model.dropuot = 0.0", "Did you mean model.dropout"),
        ("config.pretrained.bret = 'random'", "Did you mean pretrained.bert"),
        ("config = {}", "Start from base_config"),
        ("1 / 0", r"ZeroDivisionError.*mine\.py, line 4"),
    ],
)
def test_a_slip_in_a_config_file_is_named(tmp_path, statement, message):
    with pytest.raises(UserError, match=message):
        own_config(tmp_path, statement)


def test_a_new_setting_of_the_model_is_kept(tmp_path):
    assert own_config(tmp_path, "config.model.temperature = 2.0").model.temperature == 2


@pytest.mark.parametrize(
    ("spec", "use", "overrides"),
    [
        ("kevili", "evaluate", ["optimizer.learning_rate=1"]),
        ("kevili", "evaluate", ["pretrained.bert=random"]),
        ("cast", "train", ["batch_size=8"]),
        ("cast", "predict", ["data.box_format=corner"]),
        ("kevili", "train", ["epochs=1", "total_steps=5"]),
        ("kevili", "train", ["pretrained.bert=random", "init_from=run"]),
    ],
)
def test_an_override_with_no_effect_is_refused(spec, use, overrides):
    flags = [f"--config.{override}" for override in overrides]
    with pytest.raises(UserError, match=f"{flags[0].partition('=')[0]} would have no effect"):
        refuse_idle(flags, [(load_config(spec, flags), use)])
