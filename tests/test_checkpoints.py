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
from skvg_jax.runs import Run
from skvg_jax.training.checkpoints import Progress, Saver, read_progress, restore
from tests.commands import refusal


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
    run, state = Run(str(tmp_path)), {"weights": np.random.default_rng(0).random(100_000)}
    saver = Saver(run, Progress())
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
    state = jax.device_put({str(number): rng.random(100_000) for number in range(200)})
    saver = Saver(run, Progress())
    try:
        with files_of_at_most(30_000) if stage == "written" else contextlib.nullcontext():
            saver.save(state, Progress(1))
            saver.wait()
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        max(files, key=lambda path: path.stat().st_size).write_bytes(b"cut")
        restore(run, 1, state)
    finally:
        time.sleep(0.5)
        gc.collect()


@pytest.mark.parametrize("stage", ["written", "read"])
def test_a_failing_checkpoint_gets_one_line_however_many_arrays_fail(tmp_path, stage):
    program = (
        "from data_pipelines.command import run_command;"
        f"from {__name__} import fail_amid_many_arrays;"
        f"run_command(lambda: fail_amid_many_arrays({str(tmp_path)!r}, {stage!r}))"
    )
    (line,) = refusal(None, program=[sys.executable, "-B", "-c", program]).splitlines()
    assert line.startswith("error: Checkpoint 1") and f"not be {stage}" in line
