import contextlib
import resource
from unittest import mock

import numpy as np
import orbax.checkpoint as ocp
import pytest

from data_pipelines.errors import UserError
from skvg_jax.runs import Run
from skvg_jax.training.checkpoints import Progress, Saver, read_progress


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
