"""Lowers the real training step for TPU devices that are not attached, and sizes it up."""

import copy
import math

import jax
import numpy as np
import optax
from jax.sharding import AbstractMesh, AxisType
from ml_collections import ConfigDict

from data_pipelines.batching.batch import Shape, empty_batch
from data_pipelines.batching.geometry import canvas_for
from data_pipelines.batching.layout import choose_layout
from data_pipelines.batching.loader import Loader
from data_pipelines.batching.overlong import within_limits
from data_pipelines.dataset.cache import prepare
from data_pipelines.errors import UserError
from skvg_jax.core import sharding
from skvg_jax.core.parameters import parameters_of
from skvg_jax.core.platform import target_platform
from skvg_jax.core.settings import trains
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.inference.loading import text_encoder
from skvg_jax.training.optimizer import make_optimizer
from skvg_jax.training.state import state_shapes
from skvg_jax.training.step import make_train_step, model_flops, padded_images


def dry_run(config: ConfigDict, devices: int) -> str:
    if devices < 1 or not trains(config):
        raise UserError("--dry_run needs at least one device and a config that trains.")
    shape, real_images, shapes_to_compile = _batch_plan(config, config.batch_devices or devices)
    sizes = sharding.mesh_shape(devices, config.fsdp)
    mesh = AbstractMesh(sizes, sharding.AXES, (AxisType.Auto,) * len(sizes))
    images = padded_images(real_images, devices, config.microbatches)

    with target_platform("tpu"):
        network = abstract_network(config)
        optimizer = make_optimizer(parameters_of(network), 1000, config.optimizer)
        state = state_shapes(parameters_of(network), optimizer, mesh)
        batch, stop_flags = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((images, *x.shape[1:]), x.dtype),
            (empty_batch(shape, 1), np.zeros(1, np.int32)),
        )
        train_step = make_train_step(network, optimizer, mesh, config.microbatches)
        arguments = state, batch, stop_flags, np.float32(0)
        train_step.trace(*arguments, config.remat).lower(lowering_platforms=("tpu",))
        flops = model_flops(train_step, *arguments)

    state_bytes = sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(state)
    )
    padding = f", padded to {images} to divide over the devices" if images > real_images else ""
    facts = {
        "lowered for": f"{devices} TPU devices, {dict(mesh.shape)}",
        "batch": f"{real_images} images{padding}, each of {shape}",
        "parameters": f"{optax.tree.size(state.parameters):,}",
        "trained parameters": f"{optax.tree.size(optimizer.trained(state.parameters)):,}",
        "state bytes a device": f"{state_bytes:,}",
        "FLOPs a step": f"{flops:.3e}",
        "distinct shapes to compile": shapes_to_compile,
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def _batch_plan(config: ConfigDict, devices: int) -> tuple[Shape, int, str]:
    """The largest shape of the data's batches or, with no data, a shape typical of SK-VG."""
    data = copy.deepcopy(config.data)
    if data.source:
        data.text = data.text.removesuffix("s")  # links do not change a shape
        [train] = prepare(data).for_fitting(["train"], data.keep_leaked)
        encoder = text_encoder(config, None, train.scenes)
        [train] = within_limits([train.without_absent()], encoder, data.skip_invalid)
        sampler = Loader(train, encoder, data, config.batch_size, devices=devices).sampler
        largest = max(sampler.shapes, key=lambda s: (math.prod(s.canvas), s.query_tokens))
        return largest, sampler.layout.images, str(len(sampler.shapes))
    story, query = (0 if data.text == "q" else 88), 16
    tokens = (0, story + query) if data.prompt else (story, query)
    scene = [data.queries_per_story] * data.stories_per_scene
    images, stories, queries, _ = choose_layout([scene], data, config.batch_size, devices)
    most = f"at most {2 * len(data.canvases)} (pass --data for the exact number)"
    return Shape(canvas_for((1920, 1080), data), stories, queries, *tokens), images, most
