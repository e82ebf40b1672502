"""Overriding and checking a config's settings."""

import ast
import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from data_pipelines.errors import UserError

_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "data.text": ("q", "qk", "qks"),
    "data.coref": ("fastcoref", "rules", "given"),
    "optimizer.decay": ("steps", "cosine"),
    "model.alignment_loss": ("focal", "cross_entropy"),
}
_AT_LEAST_ONE = (
    *("batch_size", "eval_batch_size", "log_every", "checkpoint_every", "fsdp"),
    *("data.stories_per_scene", "data.queries_per_story", "data.stored_side"),
)


def apply_overrides(config: ConfigDict, overrides: Sequence[str]) -> None:
    """Each is `--config.NAME=VALUE`."""
    known = dict(flatten(config.to_dict()))
    if any(override.startswith("--config.epochs=") for override in overrides):
        config.total_steps = 0  # or it would take precedence
    for override in overrides:
        name, equals, text = override.removeprefix("--config.").partition("=")
        if not override.startswith("--config.") or not equals:
            raise UserError(f"Unknown argument {override}. Overrides are --config.NAME=VALUE.")
        if name not in known:
            close = [key for key in known if key.endswith(f".{name}")]
            close = close or difflib.get_close_matches(name, known, 1, 0)
            raise UserError(f"The config has no {name}. Did you mean {close[0]}?")
        config.update_from_flattened_dict({name: _parse(name, text, known[name])})
    _check_values(dict(flatten(config.to_dict())))


def has_setting(config: ConfigDict, override: str) -> bool:
    return override.removeprefix("--config.").partition("=")[0] in dict(flatten(config.to_dict()))


def _parse(name: str, text: str, current: Any) -> Any:
    kind = type(current)
    if kind is str:
        return text
    try:
        value = tuples(ast.literal_eval(text.capitalize() if kind is bool else text))
    except (ValueError, SyntaxError):
        value = None
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise UserError(f"{name} takes a {kind.__name__} such as {current!r}, not {text!r}.")
    return kind(value)


def _check_values(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise UserError(f"{name} is {value!r}. Choose from {', '.join(_CHOICES[name])}.")
        if name.startswith("pretrained.") and not value:
            raise UserError(f'{name} is empty. Name the weights, or say "random".')
        least = 1 if name in _AT_LEAST_ONE else 0
        if isinstance(value, int | float) and value < least and not name.startswith("model."):
            raise UserError(f"{name} is {value}, but must be at least {least}.")


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def tuples(value: Any) -> Any:
    """The value with its lists made tuples, which is how configs hold sequences."""
    if isinstance(value, dict):
        return {name: tuples(item) for name, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list | tuple) else value


def trains(config: ConfigDict) -> bool:
    return bool(config.total_steps or config.epochs)
