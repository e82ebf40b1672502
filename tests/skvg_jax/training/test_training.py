"""`train` from end to end on one process."""

import json
import random
import shutil
import signal
import sys
import time

import jax
import numpy as np
import pytest

from data_pipelines.dataset.cache import source_of
from data_pipelines.errors import UserError
from skvg_jax import reproduce
from skvg_jax.config import load_config
from skvg_jax.experiments import train_and_test
from skvg_jax.experiments.train_and_test import run_experiment
from skvg_jax.inference.checkpoints import read_progress
from skvg_jax.inference.runs import Run
from skvg_jax.scoring import published
from skvg_jax.scoring.criteria import Row, label_of, percent_of
from skvg_jax.training import loop
from skvg_jax.training.optimizer import muon
from tests.commands import call, finish, refusal, run, start
from tests.runs import arguments, last_state, logged, reference_run, saved_steps, wait_until

pytestmark = pytest.mark.slow


def train_here(folder, *overrides, model="kevili"):
    config = load_config(f"tests/tiny.py:{model}", [f"--config.{o}" for o in overrides])
    return run_experiment(config, Run(str(folder)))


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(reference_run("kevili")[0], tmp_path / "run")


def test_a_run_lowers_its_loss_logs_its_speed_and_prints_its_table():
    folder, table = reference_run("kevili")
    assert logged(folder, "step") == [1, 2, 3, 4, 5, 6]
    losses = logged(folder, "loss")
    assert losses[-1] < losses[0]
    for name in ("queries_per_second", "flop_utilisation", "input_wait_share"):
        assert min(logged(folder, name)) > 0
    assert "| KeViLI " in table and " 70 |" in table
    assert list((folder / "tensorboard").glob("events.*"))


def test_the_best_checkpoint_is_chosen_on_val_and_is_the_one_tested(tmp_path, monkeypatch):
    scores, scored = iter([10.0, 30.0, 20.0]), []
    monkeypatch.setattr(
        loop, "accuracy", lambda records, _: scored.append(len(records)) or next(scores)
    )
    train_here(tmp_path / "run", "validate_every=2")
    assert scored == [30, 30, 30]  # val has 30 queries, and test 70
    assert read_progress(Run(str(tmp_path / "run"))).best_step == 4
    assert saved_steps(tmp_path / "run") == [4, 6]
    monkeypatch.undo()
    train_here(tmp_path / "four", "total_steps=4", "validate_every=4")
    predictions = [(tmp_path / name / "predictions.jsonl").read_text() for name in ("run", "four")]
    assert predictions[0] == predictions[1]


def test_another_experiment_is_refused_and_a_longer_schedule_is_not(finished, tmp_path):
    with pytest.raises(UserError, match=r"model\.heads was 2 and is now 4"):
        train_here(finished, "model.heads=4")
    with pytest.raises(UserError, match="past total_steps=3"):
        train_here(finished, "total_steps=3")
    data = shutil.copytree(source_of(load_config("tests/tiny.py").data).name, tmp_path / "data")
    train_here(finished, f"data.source={data}", "total_steps=7")
    assert logged(finished, "step") == [1, 2, 3, 4, 5, 6, 7]
    annotations = data / "annotations.json"
    annotations.write_text(annotations.read_text().replace("doctor", "judge", 1))
    with pytest.raises(UserError, match="the data's content"):
        train_here(finished, f"data.source={data}", "total_steps=8")


def test_texts_too_long_for_the_tokenizer_are_all_named_and_can_be_skipped(tmp_path):
    data = shutil.copytree(source_of(load_config("tests/tiny.py").data).name, tmp_path / "data")
    splits = json.loads((data / "annotations.json").read_text())
    for record in (splits["train"][3], *splits["test"][:10]):  # the latter are a whole scene
        record["ref_exp"] = "人" * 65  # one word to the first check, but 65 tokens
    (data / "annotations.json").write_text(json.dumps(splits))
    settings = (f"data.source={data}", "total_steps=1")
    with pytest.raises(UserError, match=r"(?s)train\[3\]: the query has 65 tokens.*test\[9\]"):
        train_here(tmp_path / "run", *settings)
    [row] = train_here(tmp_path / "run", *settings, "data.skip_invalid=True")
    lines = (tmp_path / "run/predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["index"] for line in lines] == list(range(10, 70))
    assert row.queries["overall"] == 70


def test_two_runs_cannot_share_a_folder(finished):
    with Run(str(finished)).lock():
        assert "Another run is writing" in refusal(*arguments("kevili", finished))


def test_fine_tuning_starts_from_an_earlier_runs_weights(finished, tmp_path):
    train_here(tmp_path / "next", f"init_from={finished}", "seed=1", "total_steps=1")
    before, after = (last_state(folder)["parameters"] for folder in (finished, tmp_path / "next"))
    assert 0 < max(np.abs(before[name] - after[name]).max() for name in before) < 1e-3
    with pytest.raises(UserError, match="holds another model"):
        train_here(tmp_path / "wider", f"init_from={finished}", "model.hidden=64")


def test_a_loss_that_is_not_finite_stops_the_run_at_the_last_good_checkpoint(tmp_path, monkeypatch):
    real_batch, spoilt = loop.Loader.batch, []

    def batch(loader, step, share):
        made = real_batch(loader, step, share)
        if step == 3:
            made.boxes[0, 0, 0] = np.nan
            spoilt.extend(sorted(made.indices[made.indices >= 0].tolist()))
        return made

    monkeypatch.setattr(loop.Loader, "batch", batch)
    with pytest.raises(UserError, match="not finite at step 4") as stopped:
        train_here(tmp_path, "validate_every=100")
    assert str(spoilt) in str(stopped.value)
    assert saved_steps(tmp_path) == [2]
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(last_state(tmp_path)))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits(tmp_path, number):
    endless = {"total_steps": 10**6, "checkpoint_every": 10**6, "validate_every": 10**6}
    process = start(*arguments("kevili", tmp_path, **endless))
    wait_until(lambda: logged(tmp_path, "step"), process)
    process.send_signal(number)
    _, errors = finish(process)
    assert process.returncode == 128 + number, errors
    assert saved_steps(tmp_path) == logged(tmp_path, "step")[-1:]


def test_a_run_that_is_killed_ends_as_if_it_never_was(disrupted_model, tmp_path, request):
    model, rng = disrupted_model, random.Random(0)
    kills = 20 if request.config.getoption("--thorough") else 2
    schedule = {"total_steps": 5 * kills + 5, "checkpoint_every": 2, "validate_every": 7}
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    train_here(calm, *(f"{name}={value}" for name, value in schedule.items()), model=model)

    def saving():
        return list(killed.glob("checkpoints/*tmp*"))

    for kill in range(kills):
        process = start(*arguments(model, killed, **schedule))
        goal = max(logged(killed, "step"), default=0) + rng.randint(1, 2)
        wait_until(lambda goal=goal: goal in logged(killed, "step"), process)
        if kill % 2:
            time.sleep(rng.uniform(0, 0.05))
        else:
            wait_until(saving, process)
        process.kill()
        finish(process)
        assert process.returncode == -signal.SIGKILL
    run(*arguments(model, killed, **schedule))
    jax.tree.map(np.testing.assert_array_equal, last_state(killed), last_state(calm))
    assert logged(killed, "step") == list(range(1, schedule["total_steps"] + 1))
    assert logged(killed, "loss") == logged(calm, "loss")


def test_a_save_that_finds_no_room_says_so_and_spares_the_last_checkpoint(finished):
    module, *rest = arguments("kevili", finished, total_steps=8)
    cramped = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000));"
        f"runpy.run_module({module!r}, run_name='__main__')"
    )
    process = start(None, *rest, program=[sys.executable, "-B", "-c", cramped])
    _, errors = finish(process)
    assert process.returncode == 1
    assert "error: Checkpoint 8 could not be written" in errors and "File too large" in errors
    assert "Traceback" not in errors
    train_here(finished, "total_steps=8")
    assert logged(finished, "step") == list(range(1, 9))


def test_the_ten_settings_give_26_rows_and_are_not_run_twice(tmp_path, monkeypatch):
    small = ["data.generated=(20,3,7)", "total_steps=1", "model.tower_layers=1", "batch_size=10"]
    small += ["eval_batch_size=10", "model.swin.depths=(0,0,0,0)", "model.bert.depth=0"]
    small.append("model.from_scratch=False")  # a model with aids has no published twin
    command = ["skvg_jax.reproduce", "--toy", "--workdir", tmp_path, "--format", "json"]
    command += [f"--config.{override}" for override in small]
    rows = json.loads(run(*command))
    stamps = [path.stat().st_mtime_ns for path in tmp_path.glob("*/predictions.jsonl")]
    with pytest.raises(UserError, match="needs SK-VG's test split"):
        call(reproduce, *command[1:], "--published")
    monkeypatch.setattr(published, "check_is_skvg_test", lambda *_: None)
    both = json.loads(call(reproduce, *command[1:], "--published"))
    assert stamps == [path.stat().st_mtime_ns for path in tmp_path.glob("*/predictions.jsonl")]
    assert (len(stamps), len(rows), len(both)) == (10, 26, 2 * 26 + 5)
    assert both[:52:2] == rows
    assert [row["overall"] for row in both[47:52:2]] == [72.57, 71.93, 77.31]


def test_reproduce_checks_every_row_first_and_averages_the_ablations_seeds(tmp_path, monkeypatch):
    command = ["--relations", "--seeds", 2, "--workdir", tmp_path, "--format", "json"]
    command += ["--config.data.generated=(20,3,7)", "--config.model.bert.depth=0"]
    ran = []

    def scored_by_seed(config, run):
        ran.append(run.folder.name)
        samples = {"overall": np.array([config.seed / 10])}
        return [Row(label_of(config)[0], "H", percent_of(samples), {}, samples=samples)]

    monkeypatch.setattr(train_and_test, "run_experiment", scored_by_seed)
    with pytest.raises(UserError, match="do not divide"):  # only LeViLM's batch is too small
        call(reproduce, *command, "--config.microbatches=32")
    assert not ran
    rows = json.loads(call(reproduce, *command))
    assert len(set(ran)) == 10
    assert [(row["text"], row["overall"], row["runs"]) for row in rows] == [
        (text, 5, 2) for text in ("Q", "Q+K", "Q", "Q+K", "Q+K+S")
    ]


def test_muon_orthogonalises_hidden_kernels_and_leaves_the_rest_to_adam():
    rng = np.random.default_rng(0)
    gradient = np.float32(rng.normal(size=(32, 64)) * np.geomspace(1, 0.05, 32)[:, None])
    gradients = {"mlp/up/kernel": gradient, "words": gradient}
    optimizer, zeros = muon(lambda step: 1.0), jax.tree.map(np.zeros_like, gradients)
    updates, _ = optimizer.update(gradients, optimizer.init(zeros), zeros)
    assert np.linalg.cond(updates["mlp/up/kernel"]) < 2 < 10 < np.linalg.cond(gradient)
    assert np.abs(updates["words"]).std() < 0.01


def test_a_config_can_replace_adamw(tmp_path):
    settings = ("optimizer.factory=optax.sgd", "optimizer.rates=(('box_output/bias', 2), ('', 0))")
    train_here(tmp_path / "run", *settings, "optimizer.clip_norm=0", "total_steps=1")
    moved = np.linalg.norm(
        last_state(tmp_path / "run")["parameters"]["box_output/bias"]
    )  # from zero
    assert moved == pytest.approx(1e-4 * 2 * logged(tmp_path / "run", "gradient_norm")[0], rel=1e-4)
    with pytest.raises(UserError, match=r"optax\.sdg"):
        train_here(tmp_path / "typo", "optimizer.factory=optax.sdg")
