"""Converted weights kept on disk, so that a later start maps them instead of converting again."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from data_pipelines.common.hub import converted_once, pretrained_config
from data_pipelines.errors import UserError
from skvg_jax.core.parameters import Parameters, parameters_of, with_parameters
from skvg_jax.weights.files import read_tensors
from skvg_jax.weights.strict import Renames, match_tensors

_ALIGNMENT = 64  # bytes; JAX uses aligned host memory without copying it
_VERSION = 1  # raise it when a conversion changes


def config_of(source: str, model_type: str, example: str) -> dict[str, Any]:
    config = pretrained_config(source)
    if (found := config.get("model_type")) != model_type:
        raise UserError(f"{source} is of type {found}, not {model_type}. Use {example}.")
    return config


def restore[M: nnx.Module](
    model: M, source: str, renames: Renames, excused: str, dtype: DTypeLike
) -> M:
    """Fills a model of shapes from a checkpoint, holding kernels in `dtype`."""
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
        matched = match_tensors(
            wanted, read_tensors(source), renames, excused=excused, source=source
        )
        for name, values in matched.items():
            parameters[name][...] = values
        memory.tofile(folder / "arrays")

    folder = converted_once(source, (_VERSION, layout), write)
    return with_parameters(model, jax.device_put(arrays(np.memmap(folder / "arrays", mode="r"))))
