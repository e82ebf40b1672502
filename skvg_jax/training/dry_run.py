"""Lowers the real training step for TPU devices that are not attached, and sizes it up."""

import copy
import math

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType
from ml_collections import ConfigDict

from data_pipelines.batch import Shape, empty_batch
from data_pipelines.errors import UserError
from data_pipelines.geometry import canvas_for
from data_pipelines.loader import Loader
from data_pipelines.overlong import within_limits
from data_pipelines.prepared import prepare
from skvg_jax.config import trains
from skvg_jax.layers.platform import TARGET_PLATFORM
from skvg_jax.loading import text_encoder
from skvg_jax.training import sharding
from skvg_jax.training.initialise import abstract_network
from skvg_jax.training.step import (
    Controls,
    make_train_step,
    model_flops,
    padded_images,
    state_shapes,
)


def dry_run(config: ConfigDict, devices: int) -> str:
    if devices < 1 or not trains(config):
        raise UserError("--dry_run needs at least one device and a config that trains.")
    shape, real_images, shapes_to_compile = _batch_plan(config)
    sizes = sharding.mesh_shape(devices, config.fsdp)
    mesh = AbstractMesh(sizes, sharding.AXES, (AxisType.Auto,) * len(sizes))
    images = padded_images(real_images, devices, config)

    token = TARGET_PLATFORM.set("tpu")
    try:
        network = abstract_network(config)
        state = state_shapes(network, config, mesh)
        batch, votes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((images, *x.shape[1:]), x.dtype),
            (empty_batch(shape, 1), np.zeros(1, np.int32)),
        )
        arguments = (state, batch, votes, Controls(np.int32(0), np.float32(0), np.float32(0)))
        traced = make_train_step(network, config, mesh).trace(*arguments)
        traced.lower(lowering_platforms=("tpu",))
        flops = model_flops(traced, network, config, mesh, arguments)
    finally:
        TARGET_PLATFORM.reset(token)

    state_bytes = sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(state)
    )
    padding = f", padded to {images} to divide over the devices" if images > real_images else ""
    facts = {
        "lowered for": f"{devices} TPU devices, {dict(mesh.shape)}",
        "batch": f"{real_images} images{padding}, each of {shape}",
        "parameters": f"{sum(x.size for x in state['parameters'].values()):,}",
        "trained parameters": f"{sum(x.size for x in state['first_moments'].values()):,}",
        "state bytes a device": f"{state_bytes:,}",
        "FLOPs a step": f"{flops:.3e}",
        "distinct shapes to compile": shapes_to_compile,
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def _batch_plan(config: ConfigDict) -> tuple[Shape, int, str]:
    """The largest shape of the data's batches or, with no data, a shape typical of SK-VG."""
    data = copy.deepcopy(config.data)
    if data.source:
        data.text = data.text.removesuffix("s")  # links do not change a shape
        prepared = prepare(data)
        encoder = text_encoder(config, None, prepared.split("train").scenes)
        train = within_limits(prepared.splits, encoder, data.skip_invalid)["train"]
        sampler = Loader(train, encoder, data, config.batch_size).sampler
        largest = max(sampler.shapes, key=lambda s: (math.prod(s.canvas), s.query_tokens))
        return largest, sampler.images, str(len(sampler.shapes))
    story, query = (0 if data.text == "q" else 88), 16
    tokens = (0, story + query) if data.prompt else (story, query)
    slots = data.stories_per_scene, data.queries_per_story
    images = max(1, round(config.batch_size / math.prod(slots)))
    most = f"at most {2 * len(data.canvases)} (pass --data for the exact number)"
    return Shape(canvas_for((1920, 1080), data), *slots, *tokens), images, most
