"""An experiment's config: the shared defaults, and reading a config file."""

import difflib
import inspect
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipelines.config import data_config
from data_pipelines.errors import UserError, blamed_on
from skvg_jax.core.settings import apply_overrides, nearest, settings_of

_INSTALLED = Path(__file__).resolve().with_name("shipped_configs")
_SHIPPED = _INSTALLED if _INSTALLED.is_dir() else _INSTALLED.parent.with_name("configs")


def base_config() -> ConfigDict:
    config = ConfigDict()
    config.method = ""  # a module of skvg_jax.models
    config.label = ConfigDict({"method": "", "training": "-", "criteria": ("H", "R", "U")})
    config.data = data_config()
    config.model = ConfigDict()
    config.pretrained = ConfigDict()  # where the model's parts start from, or "random"
    config.init_from = ""  # an earlier run, whose best weights then replace `pretrained`
    config.precision = "auto"  # bfloat16 on accelerators, float32 on a CPU
    config.seed = 0

    config.batch_size = 32  # in queries, rounded to whole scenes
    config.batch_devices = 0  # the devices that a batch is laid out for; 0 is those it starts on
    config.eval_batch_size = 0  # in queries, for each device; 0 suits the device
    config.epochs = 0.0  # with no steps either, nothing is trained
    config.total_steps = 0  # worked out from `epochs` when 0
    config.log_every = 50
    config.checkpoint_every = 1000
    config.validate_every = 0  # in steps; once an epoch when 0

    config.fsdp = 1  # how many devices share one copy of the state; the rest are data-parallel
    config.microbatches = 0  # parts of a batch to accumulate over; 0 is 1, or more on a CPU
    config.remat = False  # whether blocks are recomputed in the backward pass

    config.optimizer = ConfigDict()
    config.optimizer.factory = ""  # in AdamW's place: a function of the schedule, as "optax.lion"
    config.optimizer.learning_rate = 1e-4
    config.optimizer.rates = (("", 1.0),)  # the first matching pattern's factor; 0 freezes
    config.optimizer.bias_rate = 1.0  # a further factor for names that contain "bias"
    config.optimizer.weight_decay = 1e-4
    config.optimizer.decay_biases = True
    config.optimizer.beta2 = 0.999
    config.optimizer.clip_norm = 0.0  # no clipping when 0
    config.optimizer.warmup_steps = 0  # never more than a tenth of the run
    config.optimizer.decay = "steps"  # or cosine
    config.optimizer.drops = ()  # fractions of the run after which the rate falls tenfold
    return config


def bert_base() -> ConfigDict:
    sizes = {"vocabulary": 30522, "width": 768, "depth": 12, "heads": 12, "hidden": 3072}
    return ConfigDict({**sizes, "dropout": 0.1})


def choose_variant(variant: str, **groups: Sequence[str]) -> dict[str, str]:
    """One word from each group, out of a variant such as "ft,qks"; by default the first."""
    words = [word.strip().lower() for word in variant.split(",") if word.strip()]
    chosen = {name: [word for word in words if word in group] for name, group in groups.items()}
    if sum(map(len, chosen.values())) < len(words) or any(len(c) > 1 for c in chosen.values()):
        offered = " and one of ".join("|".join(group) for group in groups.values())
        raise UserError(f"Unknown variant {variant!r}. Give at most one of {offered}.")
    return {name: (found or groups[name])[0] for name, found in chosen.items()}


def load_config(spec: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """`spec` is FILE[:VARIANT], where FILE may be the name of a shipped config."""
    name, _, variant = spec.partition(":")
    file = config_file(spec)
    with blamed_on(f"{name} cannot be run as a config"):
        get_config = runpy.run_path(str(file)).get("get_config")
    if get_config is None:
        raise UserError(f"{name} does not define get_config().")
    if variant and not inspect.signature(get_config).parameters:
        raise UserError(f"{name} has no variants.")
    with blamed_on(name):
        config = get_config(variant) if variant else get_config()
        _check_names(config, file)
    apply_overrides(config, overrides)
    return config


def _check_names(config: Any, file: Path) -> None:
    """Only `model` and `pretrained` are open, since a method of your own defines those."""
    given = settings_of(config) if isinstance(config, ConfigDict) else {}
    known = settings_of(base_config())
    if missing := [name for name in known if name not in given]:
        raise UserError(f"Its config has no {missing[0]}. Start from base_config().")
    shipped = _SHIPPED / f"{config.method}.py"
    if shipped.is_file() and file.resolve().parent != _SHIPPED:
        known = settings_of(load_config(str(shipped)))
    for name in (name for name in given if name not in known):
        near = nearest(name, known)
        ours, theirs = name.rpartition(".")[2], near.rpartition(".")[2]
        likeness = difflib.SequenceMatcher(None, ours, theirs).ratio()
        a_slip = ours != theirs and (likeness > 0.85 or sorted(ours) == sorted(theirs))
        if a_slip or not name.startswith(("model.", "pretrained.")):
            raise UserError(f"There is no setting {name}. Did you mean {near}?")


def config_file(spec: str) -> Path:
    name = spec.partition(":")[0]
    for path in (Path(name).expanduser(), _SHIPPED / f"{name}.py"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in _SHIPPED.glob("*.py")))
    raise UserError(f"There is no config file {name}. Give a path, or one of: {names}.")
