"""Several devices and several real processes, on loopback."""

import re
import shutil
import signal
from unittest import mock

import numpy as np
import pytest

from data_pipelines.errors import UserError
from skvg_jax.config import load_config
from skvg_jax.experiments.train_and_test import plan_experiment
from skvg_jax.inference.runs import Run
from skvg_jax.training.dry_run import dry_run
from tests.commands import finish, free_port, refusal, run, start
from tests.runs import arguments, best_boxes, logged, reference_run, saved_steps, wait_until

MODELS = ["kevili", "levilm"]

pytestmark = pytest.mark.slow


def start_two(*command):
    cluster = ["--coordinator", f"127.0.0.1:{free_port()}", "--num_processes", 2]
    return [start(*command, *cluster, "--process_id", number, devices=2) for number in (0, 1)]


def run_two(*command):
    processes = start_two(*command)
    outputs = [finish(process) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert not outputs[1][0]
    return outputs[0][0]


def assert_like_reference(model, folder, table):
    reference, reference_table = reference_run(model)
    np.testing.assert_allclose(logged(folder, "loss"), logged(reference, "loss"), rtol=0, atol=1e-4)
    assert table == reference_table
    ours, theirs = (best_boxes(run / "predictions.jsonl") for run in (folder, reference))
    assert len(ours) == 70  # seven scenes, which no number of devices here divides
    np.testing.assert_allclose(ours, theirs, atol=0.1)


@pytest.mark.parametrize("model", MODELS)
def test_eight_devices_with_fsdp_accumulation_and_remat_match_one(model, tmp_path):
    command = arguments(model, tmp_path, fsdp=4, microbatches=2, remat=True)
    assert_like_reference(model, tmp_path, run(*command, devices=8))


def test_a_run_moves_from_two_processes_to_one(disrupted_model, tmp_path):
    """The test of a process that dies moves a run the other way."""
    model = disrupted_model
    run_two(*arguments(model, tmp_path, fsdp=4, total_steps=3))
    table = run(*arguments(model, tmp_path))
    assert_like_reference(model, tmp_path, table)


def test_a_run_keeps_the_layout_of_the_devices_that_it_began_on(tmp_path):
    def plan(devices):
        with mock.patch("jax.device_count", return_value=devices):
            config = load_config("tests/tiny.py", ["--config.batch_size=64"])
            return plan_experiment(config, Run(str(tmp_path)))

    config, data, trainer = plan(8)
    assert trainer.loader.sampler.layout == (8, 2, 4, 4)
    assert plan(1)[2].loader.sampler.layout == (6, 2, 5, 1)
    Run(str(tmp_path)).save_config(config, data.digest)
    (tmp_path / "predictions.jsonl").touch()
    assert plan(1)[2].loader.sampler.layout == (8, 2, 4, 4)


def test_evaluate_on_two_processes_counts_every_query_once():
    folder, table = reference_run("kevili")
    assert run_two("skvg_jax.evaluate", "--workdir", folder) == table


def test_when_one_process_dies_the_other_fails_and_a_rerun_resumes(disrupted_model, tmp_path):
    model = disrupted_model
    folder = shutil.copytree(reference_run(model)[0], tmp_path / "run")
    command = arguments(model, folder, fsdp=4, total_steps=10**6, validate_every=10**6)
    first, second = start_two(*command)
    wait_until(lambda: max(saved_steps(folder)) > 6, first)
    second.kill()
    finish(first, seconds=150)
    assert first.returncode != 0

    saved, reached = saved_steps(folder)[-1], logged(folder, "step")[-1]
    processes = start_two(*command)
    wait_until(lambda: reached + 1 in logged(folder, "step"), processes[0])
    processes[1].send_signal(signal.SIGTERM)  # one is told, and both stop
    errors = [finish(process)[1] for process in processes]
    assert [process.returncode for process in processes] == [128 + signal.SIGTERM] * 2, errors
    assert f"Steps {saved + 1} to" in errors[0]
    assert logged(folder, "step") == list(range(1, saved_steps(folder)[-1] + 1))


@pytest.mark.parametrize(("model", "devices"), [("kevili", 32), ("levilm", 256)])
def test_the_full_size_step_lowers_for_a_tpu_pod(model, devices):
    overrides = [f"--config.batch_size={10 * devices}", "--config.fsdp=8"]
    printed = run("skvg_jax.train", "--config", model, f"--dry_run={devices}", *overrides)
    facts = dict(re.findall(r"(.*): ([\d.e+]+)$", printed.replace(",", ""), re.M))
    whole = 4 * (int(facts["parameters"]) + 2 * int(facts["trained parameters"]))
    assert whole / 8 < int(facts["state bytes a device"]) < whole / 7.8
    gigaflops_a_query = float(facts["FLOPs a step"]) / (10 * devices) / 1e9
    assert gigaflops_a_query == pytest.approx({"kevili": 42, "levilm": 1350}[model], rel=0.15)


def test_far_too_many_devices_are_refused():
    with pytest.raises(UserError, match="6 images, which do not divide over 256 devices"):
        dry_run(load_config("kevili"), 256)


@pytest.mark.parametrize("process", [0, 1])
def test_a_process_whose_peers_never_come_says_so(process):
    address = f"127.0.0.1:{free_port()}"
    flags = "--coordinator", address, "--num_processes", 2, "--process_id", process, "--wait", 1
    message = refusal("skvg_jax.evaluate", "--config", "cast", *flags)
    assert f"Waited 1 s for all 2 processes to join at {address}" in message
