"""The training state: its shapes, and saving and resuming it."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from skvg_jax.core import sharding
from skvg_jax.core.parameters import Parameters
from skvg_jax.inference.checkpoints import Progress, explained, is_version_1, restore
from skvg_jax.inference.runs import Run
from skvg_jax.training.optimizer import Optimizer


class TrainState(NamedTuple):
    parameters: Parameters
    opt_state: optax.OptState


def new_state(parameters: Parameters, optimizer: Optimizer, shapes: TrainState) -> TrainState:
    init = jax.jit(optimizer.tx.init, out_shardings=sharding.shardings_of(shapes.opt_state))
    return TrainState(parameters, init(optimizer.trained(parameters)))


def state_shapes(parameters: Parameters, optimizer: Optimizer, mesh: sharding.AnyMesh) -> Any:
    opt_state = jax.eval_shape(optimizer.tx.init, optimizer.trained(parameters))
    return sharding.sharded_shapes(TrainState(parameters, opt_state), mesh)


def restore_state(run: Run, step: int, shapes: TrainState) -> TrainState:
    parameters = restore(run, step, "parameters", shapes.parameters)
    if not is_version_1(run, step):
        return TrainState(parameters, restore(run, step, "opt_state", shapes.opt_state))
    moments = optax.tree.get(shapes.opt_state, "mu")
    mu, nu = (restore(run, step, f"{order}_moments", moments) for order in ("first", "second"))

    def filled(leaf: Any) -> jax.Array:  # all else in AdamW's state counts steps
        is_count = isinstance(leaf, jax.ShapeDtypeStruct)
        return sharding.place(np.array(step, leaf.dtype), leaf.sharding) if is_count else leaf

    opt_state = optax.tree.set(shapes.opt_state, mu=mu, nu=nu)
    return TrainState(parameters, jax.tree.map(filled, opt_state))


class _Best(policies.PreservationPolicy):
    """Orbax's `BestN` goes by its own metrics, which version 1 checkpoints do not have."""

    step = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.step for checkpoint in checkpoints]


class Saver:
    """Saves in the background, atomically, and keeps the latest checkpoint and the best."""

    def __init__(self, run: Run) -> None:
        self._step, self._best = 0, _Best()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), self._best]),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(run.checkpoints, options=options)

    def save(self, state: TrainState, progress: Progress) -> None:
        self.wait()
        self._step, self._best.step = progress.step, progress.best_step
        items = {name: ocp.args.StandardSave(tree) for name, tree in state._asdict().items()}
        with self._failure_explained():
            self._manager.save(
                progress.step,
                args=ocp.args.Composite(**items),
                force=True,
                custom_metadata=asdict(progress),
            )

    def wait(self) -> None:
        with self._failure_explained():
            self._manager.wait_until_finished()

    def _failure_explained(self) -> contextlib.AbstractContextManager[None]:
        return explained(
            f"Checkpoint {self._step} could not be written to {self._manager.directory}. The one "
            "before it is intact: make room or restore access, and run the command again"
        )
