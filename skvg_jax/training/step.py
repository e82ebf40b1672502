"""The one training step, sharded over all devices."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from data_pipelines.batching.batch import Batch
from data_pipelines.errors import UserError
from skvg_jax.core import sharding
from skvg_jax.core.parameters import Parameters, parameters_of, with_parameters
from skvg_jax.core.platform import compiler_options, on_cpu
from skvg_jax.layers.dropout import DropoutRngs
from skvg_jax.layers.remat import rematerialise
from skvg_jax.models.network import Network
from skvg_jax.training.flops import count_flops
from skvg_jax.training.optimizer import Optimizer
from skvg_jax.training.state import TrainState, state_shapes

Metrics = dict[str, Float[Array, ""]]

_MOST_QUERIES_ON_A_CPU = 20  # on up to 640x640 pixels; a larger canvas counts for more


def padded_images(images: int, devices: int, microbatches: int) -> int:
    """The batch's size once every device has a share of every microbatch."""
    places = devices * (microbatches or 1)
    if places > 2 * images:
        raise UserError(
            f"A batch is {images} images, which do not divide over {devices} devices x "
            f"{places // devices} microbatches. Use fewer of either, or start a run with a larger "
            "batch_size and batch_devices=0."
        )
    return -(-images // places) * places


def make_train_step(
    network: Network, optimizer: Optimizer, mesh: sharding.AnyMesh, microbatches: int
) -> Any:
    """The jitted `train_step`."""
    shapes = state_shapes(parameters_of(network), optimizer, mesh)
    shardings, specs = sharding.shardings_of(shapes), sharding.specs_of(shapes.parameters)
    everywhere, by_image = sharding.replicated(mesh), sharding.by_image(mesh)

    def summed_gradients(
        parameters: Parameters, batch: Batch, query_weight: Array, remat: bool
    ) -> tuple[Parameters, Metrics]:
        """On one device, with its shards and its images."""

        def loss_fn(trained: Parameters, batch: Batch) -> tuple[Array, Metrics]:
            model = with_parameters(network, sharding.gathered_on_use(parameters | trained, specs))
            rngs = DropoutRngs(batch.seeds)
            with rematerialise(remat):
                losses = model.losses(model.see(batch.images, batch.frames, rngs), batch, rngs)
            sums = {name: loss.sum(where=batch.indices >= 0) for name, loss in losses.items()}
            total = jnp.stack(list(sums.values())).sum()
            return total * query_weight, {"loss": total, **sums}

        def gradients_of(arrays: list) -> tuple[Parameters, Metrics]:
            part = Batch._make(
                b[:size] if a is None else a for a, b in zip(arrays, batch, strict=True)
            )
            return jax.grad(loss_fn, has_aux=True)(optimizer.trained(parameters), part)

        parts = microbatches or _parts_that_fit(batch)
        size = len(batch.images) // parts if parts > 1 else None
        filled = [x if x.size else None for x in batch]  # Optax cannot split an empty array
        gradients, sums = optax.microbatch(jax.jit(gradients_of), 0, size)(filled)
        # The backward pass of a gather has already summed over the FSDP axis.
        axes = {name: "data" if len(specs[name]) else sharding.AXES for name in gradients}
        gradients = {name: jax.lax.psum(x, axes[name]) for name, x in gradients.items()}
        return gradients, jax.lax.psum(sums, sharding.AXES)

    def train_step(
        state: TrainState, batch: Batch, stop_flags: Array, query_weight: Array, remat: bool
    ) -> tuple[TrainState, Metrics]:
        """`query_weight` is the same in every batch, so a query in a short one counts no more."""
        gradients, sums = sharding.on_each_device(
            partial(summed_gradients, remat=remat),
            mesh,
            (specs, sharding.BY_IMAGE, PartitionSpec()),
            (optimizer.trained(specs), PartitionSpec()),
        )(state.parameters, batch, query_weight)
        trained = optimizer.trained(state.parameters)
        updates, opt_state = optimizer.tx.update(gradients, state.opt_state, trained)
        metrics = {
            **sums,
            "queries": (batch.indices >= 0).sum(),
            "gradient_norm": optax.tree.norm(gradients),
            "stop": stop_flags.max(),  # rides along, so that hosts agree on when to stop
        }
        parameters = state.parameters | optax.apply_updates(trained, updates)
        return TrainState(parameters, opt_state), metrics

    return jax.jit(
        train_step,
        in_shardings=(shardings, by_image, by_image, everywhere),
        out_shardings=(shardings, everywhere),
        donate_argnums=0,
        static_argnums=4,
        compiler_options=compiler_options(training=True),
    )


def model_flops(train_step: Any, *arguments: Any) -> int:
    """The arithmetic of a step, without what `remat` computes a second time."""
    return count_flops(train_step.trace(*arguments, False).jaxpr.jaxpr)


def _parts_that_fit(batch: Batch) -> int:
    """On a CPU, a whole batch of the paper's would outgrow a laptop's memory and be no faster."""
    if not on_cpu():
        return 1
    images, (height, width) = len(batch.images), batch.images.shape[1:3]
    queries = batch.indices.size * max(1, height * width / 640**2)
    even = (parts for parts in range(1, images) if images % parts == 0)
    return next((parts for parts in even if queries <= parts * _MOST_QUERIES_ON_A_CPU), images)
