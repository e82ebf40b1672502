"""How far the full-size models' losses and gradients on this device are from the CPU's."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.ours import random_parameters
from benchmarks.workload import Work, make_batch
from data_pipelines.batching.batch import Shape
from skvg_jax.config import load_config
from skvg_jax.core.parameters import Parameters, parameters_of, with_parameters
from skvg_jax.core.platform import compiler_options, target_platform
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.layers.dropout import DropoutRngs, Rngs


def relative_errors(model: str) -> dict[str, Any]:
    """On two queries and a small canvas, against the CPU in float32."""
    batch = make_batch(Work(model, True, 1, Shape((128, 192), 1, 2, 88, 96), (120, 192)))
    parameters = random_parameters(parameters_of(abstract_network(load_config(model))))

    def run(platform: str, precision: str) -> tuple[jax.Array, Parameters, jax.Array]:
        config = load_config(model, [f"--config.precision={precision}"])

        def loss(parameters: Parameters, batch: Any, rngs: Rngs) -> jax.Array:
            model = with_parameters(network, parameters)
            features = model.see(batch.images, batch.frames, rngs)
            return optax.tree.sum(model.losses(features, batch, rngs))

        def results(parameters: Parameters, batch: Any) -> Any:
            training = jax.value_and_grad(loss)(parameters, batch, DropoutRngs(batch.seeds))
            return *training, loss(parameters, batch, None)

        inputs = jax.device_put((parameters, batch), jax.local_devices(backend=platform)[0])
        exactness = "highest" if precision == "float32" else "default"
        with target_platform(platform), jax.default_matmul_precision(exactness):
            network = abstract_network(config)
            return jax.device_get(
                jax.jit(results, compiler_options=compiler_options(True))(*inputs)
            )

    here, precisions = jax.default_backend(), ("float32", "bfloat16")
    names = "loss", "gradient", "loss without dropout"
    with ThreadPoolExecutor() as pool:
        reference, *results = pool.map(run, ("cpu", here, here), ("float32", *precisions))
    return {"model": model} | {
        f"{name}, {precision}": _distance(ours, theirs)
        for precision, result in zip(precisions, results, strict=True)
        for name, ours, theirs in zip(names, result, reference, strict=True)
    }


def _distance(ours: Any, theirs: Any) -> float:
    a, b = (np.concatenate([x.ravel() for x in jax.tree.leaves(tree)]) for tree in (ours, theirs))
    return float(np.sqrt(np.square(a - b).sum() / np.square(b).sum()))
