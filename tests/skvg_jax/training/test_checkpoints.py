import contextlib
import gc
import resource
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from data_pipelines.errors import UserError
from skvg_jax.inference.checkpoints import Progress, read_progress, restore
from skvg_jax.inference.runs import Run
from skvg_jax.training.state import Saver, TrainState
from tests.commands import refusal
from tests.runs import saved_steps


def state_of(*arrays):
    parameters = {str(number): array for number, array in enumerate(arrays)}
    return jax.device_put(TrainState(parameters, {"count": 0}))


def test_the_latest_and_the_best_are_kept_across_restarts(tmp_path):
    for step, best, kept in [(1, 0, [1]), (2, 2, [2]), (3, 2, [2, 3]), (4, 2, [2, 4]), (5, 5, [5])]:
        saver = Saver(Run(str(tmp_path)))
        saver.save(state_of(np.ones(2)), Progress(step, best))
        saver.wait()
        assert saved_steps(tmp_path) == kept


@contextlib.contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "failure",
    [
        lambda: files_of_at_most(30_000),
        lambda: mock.patch.object(ocp.AsyncCheckpointer, "save", side_effect=OSError("no room")),
    ],
    ids=["in the background", "at once"],
)
def test_a_save_that_fails_leaves_the_checkpoint_before_it(tmp_path, failure):
    run, state = Run(str(tmp_path)), state_of(np.random.default_rng(0).random(100_000))
    saver = Saver(run)
    saver.save(state, Progress(1))
    saver.wait()
    with failure(), pytest.raises(UserError, match="2 could not be written"):
        saver.save(state, Progress(2))
        saver.save(state, Progress(3))
    saver.wait()  # as the trainer does on its way out
    assert read_progress(run) == Progress(1)


def fail_amid_many_arrays(folder, stage):
    """Fails while most of the arrays are under way, and lingers as a real command's exit does."""
    run, rng = Run(folder), np.random.default_rng(0)
    state = state_of(*rng.random((200, 100_000)))
    saver = Saver(run)
    try:
        with files_of_at_most(30_000) if stage == "written" else contextlib.nullcontext():
            saver.save(state, Progress(1))
            saver.wait()
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        max(files, key=lambda path: path.stat().st_size).write_bytes(b"cut")
        restore(run, 1, "parameters", state.parameters)
    finally:
        time.sleep(0.5)
        gc.collect()


@pytest.mark.parametrize("stage", ["written", "read"])
@pytest.mark.slow
def test_a_failing_checkpoint_gets_one_line_however_many_arrays_fail(tmp_path, stage):
    program = (
        "from data_pipelines.common.command import run_command;"
        f"from {__name__} import fail_amid_many_arrays;"
        f"run_command(lambda: fail_amid_many_arrays({str(tmp_path)!r}, {stage!r}))"
    )
    (line,) = refusal(None, program=[sys.executable, "-B", "-c", program]).splitlines()
    assert line.startswith("error: Checkpoint 1") and f"not be {stage}" in line
