"""The optimizer: clipping, AdamW on a schedule, and rates chosen by parameter name."""

import pkgutil
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import optax
from ml_collections import ConfigDict

from data_pipelines.errors import UserError, listing
from skvg_jax.core.parameters import Parameters


class Optimizer(NamedTuple):
    tx: optax.GradientTransformation
    schedule: optax.Schedule
    factors: Mapping[str, float]  # frozen parameters have none, and `tx` never sees them

    def trained(self, parameters: Parameters) -> Parameters:
        return {name: parameters[name] for name in self.factors}


def make_optimizer(names: Iterable[str], total_steps: int, config: ConfigDict) -> Optimizer:
    """`config` is an experiment's `optimizer` section."""
    factors, schedule = rate_factors(names, config), make_schedule(total_steps, config)
    decays = {name: config.decay_biases or "bias" not in name for name in factors}
    adamw = optax.adamw(schedule, b2=config.beta2, weight_decay=config.weight_decay, mask=decays)
    tx = optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        _imported(config.factory)(schedule) if config.factory else adamw,
        optax.partition(
            {str(factor): optax.scale(factor) for factor in factors.values()},
            {name: str(factor) for name, factor in factors.items()},
        ),
    )
    return Optimizer(tx, schedule, factors)


def make_schedule(total_steps: int, config: ConfigDict) -> optax.Schedule:
    if config.decay == "cosine":
        decay = optax.cosine_decay_schedule(config.learning_rate, total_steps)
    else:
        drops = Counter(round(drop * total_steps) for drop in config.drops)
        scales = {step: 0.1**count for step, count in drops.items()}
        decay = optax.piecewise_constant_schedule(config.learning_rate, scales)
    if not (warmup_steps := min(config.warmup_steps, total_steps // 10)):
        return decay
    warmup = optax.linear_schedule(0.001, 1, warmup_steps)
    return lambda step: warmup(step) * decay(step)


def muon(schedule: optax.Schedule) -> optax.GradientTransformation:
    """For `optimizer.factory`: Muon on the hidden linear layers, and Adam on the rest."""

    def matrices(parameters: Parameters) -> dict[str, Any]:
        def is_hidden(name: str) -> bool:
            shape = getattr(parameters[name], "shape", ())  # Optax masks some with an empty node
            return name.endswith("kernel") and len(shape) == 2 and min(shape) >= 16

        return {
            n: optax.contrib.MuonDimensionNumbers() if is_hidden(n) else None for n in parameters
        }

    return optax.contrib.muon(
        schedule,
        beta=0.9,
        adam_b2=0.98,
        weight_decay=0.02,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.2,  # steps of Adam's size, so that one rate serves both
    )


def rate_factors(names: Iterable[str], config: ConfigDict) -> dict[str, float]:
    """Each trained parameter's multiple of the learning rate."""
    factors = {
        name: next((factor for pattern, factor in config.rates if re.search(pattern, name)), None)
        for name in names
    }
    if uncovered := [name for name, factor in factors.items() if factor is None]:
        raise UserError(listing("No pattern in optimizer.rates covers:", uncovered))
    return {
        name: factor * (config.bias_rate if "bias" in name else 1)
        for name, factor in factors.items()
        if factor
    }


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"optimizer.factory is {name!r}, which is not found: {error}") from None
