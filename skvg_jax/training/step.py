"""The one training step, sharded over all devices."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from data_pipelines.batch import Batch
from data_pipelines.errors import UserError
from skvg_jax.layers.mode import Mode
from skvg_jax.layers.platform import on_cpu
from skvg_jax.models.network import Network
from skvg_jax.parameters import Parameters, parameters_of, with_parameters
from skvg_jax.training import sharding
from skvg_jax.training.flops import count_flops
from skvg_jax.training.optimizer import State, apply_gradients, rate_factors

Metrics = dict[str, Float[Array, ""]]

_MOST_QUERIES_ON_A_CPU = 20  # on up to 640x640 pixels; a larger canvas counts for more
# The default order starts every recomputation early, which undoes much of `remat`.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


class Controls(NamedTuple):
    """Arguments rather than constants, so that another schedule needs no other compilation."""

    step: Any
    learning_rate: Any
    query_weight: Any  # the same in every batch, so a query in a short batch counts no more


def state_shapes(network: Network, config: ConfigDict, mesh: sharding.AnyMesh) -> State:
    parameters = sharding.sharded_shapes(parameters_of(network), mesh)
    trained = {name: parameters[name] for name in rate_factors(parameters, config.optimizer)}
    return State(parameters=parameters, first_moments=trained, second_moments=dict(trained))


def padded_images(images: int, devices: int, config: ConfigDict) -> int:
    """The batch's size once every device has a share of every microbatch."""
    places = devices * (config.microbatches or 1)
    if places > 2 * images:
        raise UserError(
            f"A batch of {config.batch_size} queries is {images} images, which do not divide over "
            f"{devices} devices x {places // devices} microbatches. Raise batch_size about "
            f"{places / images:.3g}-fold, or lower data.stories_per_scene, data.queries_per_story "
            "or microbatches."
        )
    return -(-images // places) * places


def make_train_step(network: Network, config: ConfigDict, mesh: sharding.AnyMesh) -> Any:
    """Returns the jitted `(state, batch, stop_votes, controls) -> (state, metrics)`."""
    shardings = sharding.shardings_of(state_shapes(network, config, mesh))
    everywhere, by_image = sharding.replicated(mesh), sharding.by_image(mesh)

    def summed_losses(
        trained: Parameters, parameters: Parameters, batch: Batch, weight: Array
    ) -> tuple[Array, Metrics]:
        gathered = jax.lax.with_sharding_constraint(parameters | trained, everywhere)
        model, mode = with_parameters(network, gathered), Mode(batch.seeds, config.remat)
        losses = model.losses(model.see(batch.images, batch.frames, mode), batch, mode)
        sums = {name: loss.sum(where=batch.indices >= 0) for name, loss in losses.items()}
        total = jnp.stack(list(sums.values())).sum()
        return total * weight, {"loss": total, **sums}

    def train_step(
        state: State, batch: Batch, stop_votes: Array, controls: Controls
    ) -> tuple[State, Metrics]:
        parameters = state["parameters"]
        trained = {name: parameters[name] for name in state["first_moments"]}

        def gradients_of(part: Batch) -> tuple[Parameters, Metrics]:
            part = jax.lax.with_sharding_constraint(part, by_image)
            gradients, sums = jax.grad(summed_losses, has_aux=True)(
                trained, parameters, part, controls.query_weight
            )
            return jax.lax.with_sharding_constraint(gradients, shardings["first_moments"]), sums

        parts = config.microbatches or _parts_that_fit(batch, mesh.size)
        gradients, sums = _accumulate(gradients_of, batch, parts)
        metrics = {
            **sums,
            "queries": (batch.indices >= 0).sum(),
            "gradient_norm": optax.tree.norm(gradients),
            "stop": stop_votes.max(),  # rides along, so that hosts agree on when to stop
        }
        state = apply_gradients(
            state, gradients, controls.step, controls.learning_rate, config.optimizer
        )
        return state, metrics

    return jax.jit(
        train_step,
        in_shardings=(shardings, by_image, by_image, everywhere),
        out_shardings=(shardings, everywhere),
        donate_argnums=0,
        compiler_options=_CPU_OPTIONS if on_cpu() else None,
    )


def model_flops(
    traced: Any, network: Network, config: ConfigDict, mesh: sharding.AnyMesh, arguments: tuple
) -> int:
    """The arithmetic of a traced step, without what `remat` computes a second time."""
    if config.remat:
        config = copy.deepcopy(config)
        config.remat = False
        traced = make_train_step(network, config, mesh).trace(*arguments)
    return count_flops(traced.jaxpr.jaxpr)


def _parts_that_fit(batch: Batch, devices: int) -> int:
    """On a CPU, a whole batch of the paper's would outgrow a laptop's memory and be no faster."""
    if not on_cpu():
        return 1
    images, (height, width) = len(batch.images) // devices, batch.images.shape[1:3]
    queries = batch.indices.size // devices * max(1, height * width / 640**2)
    even = (parts for parts in range(1, images) if images % parts == 0)
    return next((parts for parts in even if queries <= parts * _MOST_QUERIES_ON_A_CPU), images)


def _accumulate(function: Any, batch: Batch, parts: int) -> tuple[Parameters, Mapping[str, Array]]:
    if parts == 1:
        return function(batch)
    # Strided parts leave every image on its device.
    stacked = jax.tree.map(
        lambda x: x.reshape(len(x) // parts, parts, *x.shape[1:]).swapaxes(0, 1), batch
    )
    function = jax.jit(function)  # traced once, for its shapes and for the loop
    zeros = optax.tree.zeros_like(jax.eval_shape(function, jax.tree.map(lambda x: x[0], stacked)))
    sums, _ = jax.lax.scan(lambda s, x: (optax.tree.add(s, function(x)), None), zeros, stacked)
    return sums
