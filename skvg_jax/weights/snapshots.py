"""Converted weights kept on disk, so that a later start maps them instead of converting again."""

import math
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from data_pipelines.common.hub import converted_once
from skvg_jax.core.parameters import M, Parameters, parameters_of, with_parameters

_ALIGNMENT = 64  # bytes; JAX uses aligned host memory without copying it
_VERSION = 1  # raise it when a conversion changes


def restore(
    model: M, source: str, convert: Callable[[Parameters], Parameters], dtype: DTypeLike
) -> M:
    """Fills a model of shapes with `convert(its shapes)`, holding kernels in `dtype`."""
    wanted = parameters_of(model)
    layout, size = {}, 0
    for name, parameter in wanted.items():
        kind = jnp.dtype(dtype if name.endswith("kernel") else jnp.float32)
        layout[name] = (parameter.shape, kind, size)
        size += -(-math.prod(parameter.shape) * kind.itemsize // _ALIGNMENT) * _ALIGNMENT

    def arrays(memory: np.ndarray) -> Parameters:
        return {name: np.ndarray(s, kind, memory, at) for name, (s, kind, at) in layout.items()}

    def write(folder: Path) -> None:
        memory = np.zeros(size, np.uint8)
        parameters = arrays(memory)
        for name, values in convert(wanted).items():
            parameters[name][...] = values
        memory.tofile(folder / "arrays")

    folder = converted_once(source, (_VERSION, layout), write)
    return with_parameters(model, jax.device_put(arrays(np.memmap(folder / "arrays", mode="r"))))
