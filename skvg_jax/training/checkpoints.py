"""Asynchronous, atomic Orbax checkpoints. The latest and the best are kept."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import orbax.checkpoint as ocp

from data_pipelines.errors import UserError, listing
from skvg_jax.parameters import Parameters
from skvg_jax.runs import Run
from skvg_jax.runtime import is_first_host
from skvg_jax.training.optimizer import State

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """Saved with the state, so that the choice of the best checkpoint is as atomic as a save."""

    step: int = 0  # steps done
    best_step: int = 0  # 0 until something has been validated
    best_accuracy: float = 0.0


def read_progress(run: Run) -> Progress:
    steps = ocp.utils.checkpoint_steps(run.checkpoints) if run.checkpoints.exists() else []
    if not steps:
        return Progress()
    with _reading(run, max(steps)):
        stored = ocp.StandardCheckpointer().metadata(run.checkpoints / str(max(steps)))
        return Progress(**stored.custom_metadata)


def restore(run: Run, step: int, shapes: Any) -> Any:
    """Any part of the state, with the shardings of `shapes`, whatever they were when saved."""
    arguments = ocp.args.PyTreeRestore(
        shapes,
        restore_args=ocp.checkpoint_utils.construct_restore_args(shapes),
        partial_restore=True,
    )
    with _reading(run, step):
        return ocp.PyTreeCheckpointer().restore(run.checkpoints / str(step), arguments)


def best_parameters(run: Run, shapes: Parameters) -> Parameters:
    """Those that did best on `val`, or the latest if none were validated."""
    progress = read_progress(run)
    if not progress.step:
        raise UserError(f"{run.folder} has no checkpoint. Train it first.")
    step = progress.best_step or progress.step
    with _reading(run, step):
        metadata = ocp.StandardCheckpointer().metadata(run.checkpoints / str(step))
        stored = {name: tuple(p.shape) for name, p in metadata.item_metadata["parameters"].items()}
    if unlike := [name for name, shape in shapes.items() if stored.get(name) != shape.shape]:
        raise UserError(listing(f"{run.folder} holds another model, without these:", unlike))
    _log.info("Using the weights of step %d of %s", step, run.folder)
    return restore(run, step, {"parameters": shapes})["parameters"]


class Saver:
    def __init__(self, run: Run, progress: Progress) -> None:
        self._folder = run.checkpoints
        self._checkpointer = ocp.AsyncCheckpointer(ocp.StandardCheckpointHandler())
        self._under_way: Progress | None = None
        self._keep_only(progress)

    def save(self, state: State, progress: Progress) -> None:
        self.wait()
        with self._failure_explained(progress):
            path = self._folder / str(progress.step)
            self._checkpointer.save(path, state, custom_metadata=asdict(progress))
        self._under_way = progress

    def wait(self) -> None:
        # Orbax reports a failure only once, and a later call must not take silence for success.
        progress, self._under_way = self._under_way, None
        if progress:
            with self._failure_explained(progress):
                self._checkpointer.wait_until_finished()
            self._keep_only(progress)

    def _keep_only(self, committed: Progress) -> None:
        if is_first_host() and self._folder.exists():
            for path in self._folder.iterdir():
                ours = path.name.partition(".orbax-checkpoint-tmp")[0].isdigit()
                if ours and path.name not in (str(committed.step), str(committed.best_step)):
                    path.rmtree()

    def _failure_explained(self, progress: Progress) -> contextlib.AbstractContextManager[None]:
        return _explained(
            f"Checkpoint {progress.step} could not be written to {self._folder}. The one "
            "before it is intact: make room or restore access, and run the command again"
        )


def _reading(run: Run, step: int) -> contextlib.AbstractContextManager[None]:
    return _explained(
        f"Checkpoint {step} in {run.checkpoints} cannot be read. If it is damaged or was copied "
        "in part, replace it with a whole copy, or train in a new folder"
    )


@contextlib.contextmanager
def _explained(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds for one failing disk
        text = str(error.__cause__ or error)
        causes = [reason for code in range(1, 123) if (reason := os.strerror(code)) in text]
        raise UserError(f"{consequence}. Cause: {causes[0] if causes else text[:300]}") from None
