"""Our side: the trainer's own step, and the network as `evaluate` runs it, on one device."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from benchmarks.epoch import Epoch
from benchmarks.workload import Program, Work, make_batch
from skvg_jax.config import load_config
from skvg_jax.core import sharding
from skvg_jax.core.parameters import Parameters, parameters_of
from skvg_jax.core.platform import compute_dtype, cores_for_input
from skvg_jax.inference.answering import compile_stages, for_inference
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.training.flops import count_flops, peak_flops
from skvg_jax.training.optimizer import make_optimizer
from skvg_jax.training.state import new_state, state_shapes
from skvg_jax.training.step import make_train_step, model_flops


def program(work: Work, setting: str) -> Program:
    config = load_config(work.model, [f"--config.precision={setting}"])
    mesh, network = sharding.one_device_mesh(), abstract_network(config)
    parameters, batch = random_parameters(parameters_of(network)), make_batch(work)
    parameters = jax.device_put(parameters, sharding.replicated(mesh), may_alias=False)

    if work.training:
        config.optimizer.learning_rate = 1e-6
        optimizer = make_optimizer(parameters, 10**6, config.optimizer)
        train_step = make_train_step(network, optimizer, mesh, config.microbatches)
        state = new_state(parameters, optimizer, state_shapes(parameters, optimizer, mesh))
        stop_flags, weight = np.zeros(work.images, np.int32), np.float32(1 / batch.indices.size)
        flops = max(work.steps, 1) * model_flops(train_step, state, batch, stop_flags, weight)
        epoch = Epoch(work) if work.steps else None

        def call(update: bool) -> Any:
            nonlocal state
            for its_batch in epoch.our_batches(cores_for_input()) if epoch else [batch]:
                state, metrics = train_step(state, its_batch, stop_flags, weight, config.remat)
            return metrics["loss"]
    else:
        encode_image, propose = compile_stages(network, mesh)
        parameters = for_inference(parameters, compute_dtype(setting))

        seen = encode_image.trace(parameters, batch.images, batch.frames)
        answered = propose.trace(parameters, seen.out_info, batch)
        flops = count_flops(seen.jaxpr.jaxpr) + count_flops(answered.jaxpr.jaxpr)

        def call(update: bool) -> Any:
            placed = jax.device_put(batch, sharding.by_image(mesh))
            return propose(
                parameters, encode_image(parameters, placed.images, placed.frames), placed
            )

    def wait(result: Any) -> None:
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(result)))

    return Program(
        call,
        wait,
        lambda: (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        jax.profiler.trace,
        ideal_seconds=lambda: flops * jax.device_count() / peak_flops(compute_dtype(setting)),
    )


def random_parameters(shapes: Mapping[str, Any]) -> Parameters:
    """Unlike fresh weights, and like trained ones, these scatter the deformable reads."""
    rng = np.random.default_rng(0)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.endswith(("scale", "variance")):
            return np.ones(shape, np.float32)
        deviation = np.prod(shape[:-1]) ** -0.5 if name.endswith("kernel") else 0.02
        return (rng.random(shape, np.float32) - 0.5) * np.float32(12**0.5 * deviation)

    return {name: draw(name, parameter.shape) for name, parameter in shapes.items()}
