"""The device mesh, and how state and batches lie on it."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from data_pipelines.errors import UserError

AXES = ("data", "fsdp")
_SMALLEST_SHARDED = 4096  # values; gathering less costs more than it saves

AnyMesh = Mesh | AbstractMesh


def mesh_shape(devices: int, fsdp: int) -> tuple[int, int]:
    if devices % fsdp:
        raise UserError(f"fsdp={fsdp} does not divide the number of devices, {devices}.")
    return devices // fsdp, fsdp


def device_mesh(fsdp: int = 1) -> Mesh:
    """Ordered by host, so that each host holds one unbroken share of a batch."""
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.reshape(devices, mesh_shape(len(devices), fsdp)), AXES)


def one_device_mesh() -> Mesh:
    return Mesh(np.reshape(jax.local_devices()[:1], (1, 1)), AXES)


def replicated(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_image(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXES))


def sharded_shapes(tree: Any, mesh: AnyMesh) -> Any:
    """The tree's shapes, each split over the FSDP axis along its longest dimension that divides."""

    def shard(array: Any) -> jax.ShapeDtypeStruct:
        lengths = [length if length % mesh.shape["fsdp"] == 0 else 0 for length in array.shape]
        spec = PartitionSpec()
        if math.prod(array.shape) >= _SMALLEST_SHARDED and max(lengths):
            spec = PartitionSpec(*[None] * int(np.argmax(lengths)), "fsdp")
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(shard, tree)


def shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, tree)


def place(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """From a whole copy on every host."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def host_share(images: int) -> range:
    each = images // jax.process_count()
    return range(each * jax.process_index(), each * (jax.process_index() + 1))


def assemble(share: Any, mesh: Mesh) -> Any:
    """A global batch from each host's share of it."""
    return jax.make_array_from_process_local_data(by_image(mesh), share)
