"""Overriding and checking a config's settings."""

import ast
import difflib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from ml_collections import ConfigDict

from data_pipelines.errors import UserError

Use = Literal["train", "evaluate", "predict", "fit", "file"]

_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "data.text": ("q", "qk", "qks"),
    "data.coref": ("fastcoref", "rules", "given"),
    "data.generator": ("simple", "varied"),
    "optimizer.decay": ("steps", "cosine"),
    "model.alignment_loss": ("focal", "cross_entropy"),
}
_LENGTHS = {"data.sides": 2, "data.generated": 3}
_AT_LEAST_ONE = (
    *("batch_size", "log_every", "checkpoint_every", "fsdp"),
    *("data.stories_per_scene", "data.queries_per_story"),
)


def apply_overrides(config: ConfigDict, overrides: Sequence[str]) -> None:
    """Each is `--config.NAME=VALUE`."""
    known = settings_of(config)
    if "epochs" in map(_name, overrides):
        config.total_steps = 0  # or it would take precedence
    for override in overrides:
        name, equals, text = override.removeprefix("--config.").partition("=")
        if not override.startswith("--config.") or not equals:
            raise UserError(f"Unknown argument {override}. Overrides are --config.NAME=VALUE.")
        if name not in known:
            raise UserError(f"The config has no {name}. Did you mean {nearest(name, known)}?")
        config.update_from_flattened_dict({name: _parse(name, text, known[name])})
    _check_values(settings_of(config))


def apply_to_each(configs: Sequence[ConfigDict], overrides: Sequence[str]) -> None:
    """An override goes to each config that has its setting, and must find one."""
    anywhere = {name for config in configs for name in settings_of(config)}
    for config in configs:
        elsewhere = anywhere - set(settings_of(config))
        apply_overrides(config, [o for o in overrides if _name(o) not in elsewhere])


def refuse_idle(overrides: Sequence[str], uses: Sequence[tuple[ConfigDict, Use]]) -> None:
    """Refuses an override that takes effect in none of these uses of a config."""
    names = list(map(_name, overrides))
    for name, override in dict(zip(names, overrides, strict=True)).items():
        reasons = [_why_idle(override, names, *use) for use in uses if name in settings_of(use[0])]
        if all(reasons):
            raise UserError(f"--config.{name} would have no effect: {reasons[0]}. Leave it out.")


def _why_idle(override: str, names: Sequence[str], config: ConfigDict, use: Use) -> str | None:
    name, replaced = _name(override), override.partition("=")[2] not in config.data.values()
    start, length = r"pretrained\..*|init_from|seed|data\.tokenizer", "epochs|total_steps"
    training = (
        r"optimizer\..*|batch_(size|devices)|\w+_every|fsdp|microbatches|remat|data\.augment\..*"
    )
    dataset = r"data\.(source|generated|generator|box_format|skip_invalid|cache)"
    trained, optimizer = use in ("evaluate", "predict") and trains(config), config.optimizer
    reasons = (
        (use == "file", rf"(?!label\.|{dataset}).*", "a predictions file runs no model"),
        (use != "train" or not trains(config), training, "nothing is trained"),
        (use == "fit", r"label\..*", "it prints no table"),
        (use in ("evaluate", "predict"), r"data\.keep_leaked", "nothing is trained"),
        (trained, f"{start}|{length}", "the run is already trained"),
        (use == "predict", rf"{dataset}|label\..*|eval_batch_size", "no dataset is scored"),
        ("total_steps" in names and config.total_steps, "epochs", "total_steps is given too"),
        (replaced, r"data\.(source|box_format)", "--data or --box_format replaces it"),
        (config.data.source, r"data\.(generated|generator)", "the data comes from --data"),
        (config.init_from, r"pretrained\..*", "the weights come from init_from"),
        (optimizer.decay == "cosine", r"optimizer\.drops", "the decay is a cosine"),
        (optimizer.factory, r"optimizer\.(weight_decay|decay_biases|beta2)", "it is AdamW's"),
    )
    return next(
        (why for holds, pattern, why in reasons if holds and re.fullmatch(pattern, name)), None
    )


def nearest(name: str, known: Iterable[str]) -> str:
    endings = [other for other in known if other.endswith(f".{name}")]
    return (endings or difflib.get_close_matches(name, known, 1, 0))[0]


def settings_of(config: ConfigDict) -> dict[str, Any]:
    """By dotted name."""
    return dict(_flatten(tuples(config.to_dict())))


def _name(override: str) -> str:
    return override.removeprefix("--config.").partition("=")[0]


def _parse(name: str, text: str, current: Any) -> Any:
    kind = type(current)
    if kind is str:
        return text
    try:
        value = tuples(ast.literal_eval(text.capitalize() if kind is bool else text))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        value = None
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise UserError(f"{name} takes a {kind.__name__} such as {current!r}, not {text!r}.")
    return kind(value)


def _check_values(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise UserError(f"{name} is {value!r}. Choose from {', '.join(_CHOICES[name])}.")
        if name in _LENGTHS and (len(value) != _LENGTHS[name] or set(map(type, value)) != {int}):
            raise UserError(f"{name} is {value}, but takes {_LENGTHS[name]} whole numbers.")
        if name == "label.criteria" and not (value and set(value) <= {"H", "R", "U", "-"}):
            raise UserError(f"{name} is {value}. Choose from H, R, U and -.")
        if name.startswith("pretrained.") and not value:
            raise UserError(f'{name} is empty. Name the weights, or say "random".')
        least = 1 if name in _AT_LEAST_ONE else 0
        if (
            isinstance(value, int | float)
            and not least <= value < math.inf
            and not name.startswith("model.")
        ):
            raise UserError(f"{name} is {value}, but must be at least {least}.")


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def tuples(value: Any) -> Any:
    """The value with its lists made tuples, which is how configs hold sequences."""
    if isinstance(value, dict):
        return {name: tuples(item) for name, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list | tuple) else value


def trains(config: ConfigDict) -> bool:
    return bool(config.total_steps or config.epochs)


def files_named(config: ConfigDict) -> list[str]:
    """The settings that may be paths of what a method reads."""
    inputs = r"(model|pretrained)\..*|init_from|data\.(tokenizer|spacy_model)"
    texts = ((name, value) for name, value in settings_of(config).items() if isinstance(value, str))
    return [value for name, value in texts if re.fullmatch(inputs, name)]
