"""A network's shapes, and its first weights, created already sharded."""

import jax
from flax import nnx
from ml_collections import ConfigDict

from data_pipelines.errors import UserError
from skvg_jax.core.parameters import InitRngs, Parameters, parameters_of
from skvg_jax.core.platform import on_cpu
from skvg_jax.core.sharding import place, shardings_of
from skvg_jax.inference.checkpoints import best_parameters
from skvg_jax.inference.exports import trained_run
from skvg_jax.models import method_module
from skvg_jax.models.aids import AIDED
from skvg_jax.models.network import Network


def abstract_network(config: ConfigDict) -> Network:
    """Holds shapes only; `with_parameters` makes it usable."""
    if not hasattr(method_module(config.method), "build"):
        raise UserError(f"The method {config.method} has no `build`, so it cannot be trained.")
    return nnx.eval_shape(lambda: _build(config, 0))


def initial_parameters(config: ConfigDict, shapes: Parameters) -> Parameters:
    if config.init_from:
        return best_parameters(trained_run(config.init_from), shapes)
    loaded = method_module(config.method).pretrained(config, shapes)
    placed = {name: place(loaded.pop(name), shapes[name].sharding) for name in list(loaded)}
    rest = {name: shape for name, shape in shapes.items() if name not in placed}
    if not rest:
        return placed

    def draw(seed: jax.Array) -> Parameters:
        drawn = parameters_of(_build(config, seed))
        return {name: drawn[name] for name in rest}

    # It runs once, and optimising hundreds of random generators takes far longer than they do.
    options = {"xla_backend_optimization_level": 0} if on_cpu() else None
    compiled = jax.jit(draw, out_shardings=shardings_of(rest), compiler_options=options)
    return placed | compiled(config.seed)


def _build(config: ConfigDict, seed: jax.Array | int) -> Network:
    build = method_module(config.method).build
    if config.model.get("from_scratch"):
        build = AIDED.get(build, build)
    return build(config, InitRngs(seed))
