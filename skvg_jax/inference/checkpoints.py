"""Reading a run's Orbax checkpoints, of any version."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orbax.checkpoint as ocp
import safetensors.numpy

from data_pipelines.errors import UserError, listing
from skvg_jax.core.parameters import Parameters
from skvg_jax.core.sharding import place
from skvg_jax.inference.runs import Run

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """Saved with the state, so that the choice of the best checkpoint is as atomic as a save."""

    step: int = 0  # steps done
    best_step: int = 0  # 0 until something has been validated
    best_accuracy: float = 0.0


def read_progress(run: Run) -> Progress:
    names = ocp.step.standard_name_format()
    steps = [found.step for found in names.find_all(run.checkpoints)]
    if not steps:
        return Progress()
    with _reading(run, max(steps)):
        stored = (run.checkpoints / str(max(steps)) / "_CHECKPOINT_METADATA").read_bytes()
        return Progress(**json.loads(stored)["custom_metadata"])


def is_version_1(run: Run, step: int) -> bool:
    """Such a checkpoint is one tree, where a later one has a folder for each item."""
    return (run.checkpoints / str(step) / "_METADATA").exists()


def restore(run: Run, step: int, item: str, shapes: Any) -> Any:
    """With the shardings of `shapes`, whatever they were when saved."""
    folder, nested = run.checkpoints / str(step), is_version_1(run, step)
    shapes = {item: shapes} if nested else shapes
    arguments = ocp.args.PyTreeRestore(
        shapes, ocp.checkpoint_utils.construct_restore_args(shapes), partial_restore=True
    )
    with _reading(run, step):
        tree = ocp.PyTreeCheckpointer().restore(folder if nested else folder / item, arguments)
    return tree[item] if nested else tree


def best_parameters(run: Run, shapes: Parameters) -> Parameters:
    """Those that did best on `val`, or the latest if none were validated."""
    if run.weights_file.exists():
        with explained(f"{run.weights_file} cannot be read. Copy or export it again"):
            exported = safetensors.numpy.load(run.weights_file.read_bytes())
        _check_shapes(run, shapes, {name: array.shape for name, array in exported.items()})
        return {name: place(exported[name], shape.sharding) for name, shape in shapes.items()}
    progress = read_progress(run)
    if not progress.step:
        raise UserError(f"{run.folder} has no checkpoint. Train it first.")
    step = progress.best_step or progress.step
    folder, nested = run.checkpoints / str(step), is_version_1(run, step)
    with _reading(run, step):
        tree = ocp.PyTreeCheckpointHandler().metadata(folder if nested else folder / "parameters")
        stored = {n: tuple(p.shape) for n, p in (tree["parameters"] if nested else tree).items()}
    _check_shapes(run, shapes, stored)
    _log.info("Using the weights of step %d of %s", step, run.folder)
    return restore(run, step, "parameters", shapes)


def _check_shapes(run: Run, shapes: Parameters, stored: dict[str, tuple[int, ...]]) -> None:
    if unlike := [name for name, shape in shapes.items() if stored.get(name) != shape.shape]:
        raise UserError(listing(f"{run.folder} holds another model, without these:", unlike))


def _reading(run: Run, step: int) -> contextlib.AbstractContextManager[None]:
    return explained(
        f"Checkpoint {step} in {run.checkpoints} cannot be read. If it is damaged or was copied "
        "in part, replace it with a whole copy, or train in a new folder"
    )


@contextlib.contextmanager
def explained(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds for one failing disk
        text = str(error.__cause__ or error)
        causes = [reason for code in range(1, 123) if (reason := os.strerror(code)) in text]
        raise UserError(f"{consequence}. Cause: {causes[0] if causes else text[:300]}") from None
