"""A model's parameters as one flat dictionary, keyed by paths such as `bert/layers/0/mlp/up/bias`.

Optimizer patterns, checkpoints and converted weights all use these names.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
from flax import nnx

Parameters = dict[str, Any]


class InitRngs(nnx.Rngs):
    """Counts its draws in Python. Under a trace, Flax's own counter takes quadratic time."""

    def __init__(self, seed: jax.Array | int) -> None:
        key, default = jax.random.split(jax.random.key(seed))
        draws = itertools.count()
        self._next_key = lambda: jax.random.fold_in(key, next(draws))
        super().__init__(default)

    def params(self) -> jax.Array:
        return self._next_key()


def parameters_of(model: nnx.Module) -> Parameters:
    """Arrays, or their shapes if the model came from `nnx.eval_shape`."""
    flat = nnx.to_flat_state(nnx.state(model))
    return {_name(path): variable.get_value() for path, variable in flat}


def with_parameters[M: nnx.Module](model: M, parameters: Mapping[str, Any]) -> M:
    """A copy of the model that holds these values, or these variables in place of its own."""

    def holding(path: tuple[Any, ...], old: nnx.Variable) -> nnx.Variable:
        new = parameters[_name(path)]
        return new if isinstance(new, nnx.Variable) else old.replace(new)

    graph, state = nnx.split(model)
    return nnx.merge(graph, nnx.map_state(holding, state))


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path)).removesuffix("/embedding")  # a table goes by its layer's name
