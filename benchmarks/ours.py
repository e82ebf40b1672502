"""Our side: the trainer's own step, and the network as `evaluate` runs it, on one device."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from benchmarks.workload import Timing, Work, make_batch, time_calls
from skvg_jax.config import load_config
from skvg_jax.core import sharding
from skvg_jax.core.parameters import Parameters, parameters_of
from skvg_jax.core.platform import compute_dtype
from skvg_jax.inference.answering import compile_stages, for_inference
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.training.optimizer import make_optimizer
from skvg_jax.training.state import new_state, state_shapes
from skvg_jax.training.step import make_train_step


def measure(work: Work, setting: str, repeats: int) -> Timing:
    config = load_config(work.model, [f"--config.precision={setting}"])
    mesh, network = sharding.one_device_mesh(), abstract_network(config)
    parameters, batch = _random_parameters(parameters_of(network)), make_batch(work)

    if work.training:
        optimizer = make_optimizer(parameters, 10**6, config.optimizer)
        train_step = make_train_step(network, optimizer, mesh, config.microbatches, config.remat)
        shapes = state_shapes(parameters, optimizer, mesh)
        parameters = jax.device_put(parameters, sharding.replicated(mesh), may_alias=False)
        state = new_state(parameters, optimizer, shapes)
        stop_flags, weight = np.zeros(work.images, np.int32), np.float32(1 / work.queries)

        def call() -> None:
            nonlocal state
            state, metrics = train_step(state, batch, stop_flags, weight)
            assert np.isfinite(jax.block_until_ready((state, metrics))[1]["loss"])
    else:
        see, propose = compile_stages(network, mesh)
        weights = jax.device_put(
            for_inference(parameters, compute_dtype(setting)), sharding.replicated(mesh)
        )

        def call() -> None:
            jax.device_get(propose(weights, see(weights, batch.images, batch.frames), batch))

    def device_bytes() -> int | None:
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    return time_calls(call, work, repeats, device_bytes)


def _random_parameters(shapes: Mapping[str, Any]) -> Parameters:
    """Unlike fresh weights, and like trained ones, these scatter the deformable reads."""
    rng = np.random.default_rng(0)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.endswith(("scale", "variance")):
            return np.ones(shape, np.float32)
        deviation = np.prod(shape[:-1]) ** -0.5 if name.endswith("kernel") else 0.02
        return (rng.random(shape, np.float32) - 0.5) * np.float32(12**0.5 * deviation)

    return {name: draw(name, parameter.shape) for name, parameter in shapes.items()}
