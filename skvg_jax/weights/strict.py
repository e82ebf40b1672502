"""The one weight loader. Every parameter needs its tensor, and every tensor its parameter."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from data_pipelines.errors import UserError, listing
from skvg_jax.core.parameters import Parameters

# Regular-expression substitutions that, applied in order, turn our name into the checkpoint's.
# A name that then ends in `#0`, `#1` or `#2` is that third of a fused query-key-value tensor.
Renames = Sequence[tuple[str, str]]

_PYTORCH_SPELLING: Renames = [(r"/(kernel|scale)$", ".weight"), ("/", ".")]


def checkpoint_name(name: str, renames: Renames) -> str:
    for pattern, replacement in (*renames, *_PYTORCH_SPELLING):
        name = re.sub(pattern, replacement, name)
    return name


def match_tensors(
    wanted: Mapping[str, Any],
    tensors: Mapping[str, np.ndarray],
    renames: Renames = (),
    *,
    excused: str = "(?!)",
    source: str,
) -> Parameters:
    """PyTorch `tensors` under the names and in the shapes of `wanted`.

    Only tensors in whose names the pattern `excused` is found may be left over.
    """
    matched, used, problems = {}, set(), []
    for name, parameter in wanted.items():
        theirs, _, third = checkpoint_name(name, renames).partition("#")
        used.add(theirs)
        if theirs not in tensors:
            problems.append(f"missing: {theirs}")
            continue
        tensor = tensors[theirs]
        shape = _pytorch_shape(name, parameter.shape)
        expected = (3 * shape[0], *shape[1:]) if third else shape
        # We hold 1x1 convolutions as linear maps.
        if tensor.shape not in (expected, (*expected, 1, 1)):
            problems.append(f"misshapen: {theirs} is {tensor.shape}, not {expected}")
            continue
        tensor = (np.split(tensor, 3)[int(third)] if third else tensor).reshape(shape)
        if name.endswith("kernel"):
            tensor = tensor.transpose(*range(2, tensor.ndim), 1, 0)
        matched[name] = np.asarray(tensor, np.float32, order="C")
    problems += [f"extra: {n}" for n in tensors if n not in used and not re.search(excused, n)]
    if problems:
        raise UserError(listing(f"{source} does not fit the model:", list(dict.fromkeys(problems))))
    return matched


def load_part(
    prefix: str,
    load: Callable[[Mapping[str, Any], str], Parameters],
    wanted: Mapping[str, Any],
    source: str,
) -> Parameters:
    """The parameters whose names start with `prefix`, or none from the source "random"."""
    if source == "random":
        return {}
    own = {name.removeprefix(prefix): p for name, p in wanted.items() if name.startswith(prefix)}
    return {prefix + name: value for name, value in load(own, source).items()}


def _pytorch_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[-1], shape[-2], *shape[:-2]) if name.endswith("kernel") else tuple(shape)
