"""The device mesh, and how state and batches lie on it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from data_pipelines.errors import UserError
from skvg_jax.core.parameters import Parameters

AXES = ("data", "fsdp")
BY_IMAGE = PartitionSpec(AXES)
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
    return NamedSharding(mesh, BY_IMAGE)


def sharded_shapes(tree: Any, mesh: AnyMesh) -> Any:
    """The tree's shapes, each split over the FSDP axis along its longest dimension that divides."""

    def shard(array: Any) -> jax.ShapeDtypeStruct:
        lengths = [length if length % mesh.shape["fsdp"] == 0 else 0 for length in array.shape]
        spec = PartitionSpec()
        if mesh.shape["fsdp"] > 1 and math.prod(array.shape) >= _SMALLEST_SHARDED and max(lengths):
            spec = PartitionSpec(*[None] * int(np.argmax(lengths)), "fsdp")
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(shard, tree)


def shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, tree)


def specs_of(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding.spec, tree)


def on_each_device(function: Callable[..., Any], mesh: AnyMesh, inputs: Any, outputs: Any) -> Any:
    """Each device runs the one-device program on its own images, whatever operations it has."""
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


class _Shard(nnx.Param):
    """A device's part of a parameter. A layer that reads it gathers the whole, just then."""

    def get_value(self, *, index: Any = ...) -> Any:
        whole = jax.lax.all_gather(super().get_value(), "fsdp", axis=self.axis, tiled=True)
        return whole[index]

    def __getattr__(self, name: str) -> Any:
        """Or `kernel.sum()` would be the shard's."""
        of_arrays = not name.startswith("_") and hasattr(np.ndarray, name)
        return getattr(self.get_value(), name) if of_arrays else super().__getattr__(name)


def gathered_on_use(shards: Parameters, specs: Mapping[str, PartitionSpec]) -> Parameters:
    """For `with_parameters`, inside `on_each_device`."""
    return {  # axes count from the end, so that layers may be stacked
        name: _Shard(x, axis=len(specs[name]) - 1 - x.ndim) if len(specs[name]) else x
        for name, x in shards.items()
    }


def place(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """From a whole copy on every host."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def host_share(images: int) -> range:
    each = images // jax.process_count()
    return range(each * jax.process_index(), each * (jax.process_index() + 1))


def assemble(share: Any, mesh: Mesh) -> Any:
    """A global batch from each host's share of it."""
    return jax.make_array_from_process_local_data(by_image(mesh), share)
