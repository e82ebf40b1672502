"""The file of Cast's weights: one number for each feature of `priors.py`."""

import csv
import json
import logging
import math
from collections.abc import Collection
from pathlib import Path

from data_pipelines.common.json_files import json_object
from data_pipelines.common.storage import read_file, replace_text
from data_pipelines.errors import UserError
from skvg_jax.models.cast.priors import PRIORS, Weights

FORMAT_VERSION = 2  # a file with no "version" is of version 1
SHIPPED = Path(__file__).with_name("weights.json")

_STAGES = {"relation": "bearing", "owner": "keeper"}  # as the config names them

_log = logging.getLogger(__name__)


def without_stages(weights: Weights, stages: Collection[str]) -> Weights:
    prefixes = {name: name.partition("/")[0] for name in weights}
    return {
        n: w * (_STAGES.get(prefixes[n], prefixes[n]) not in stages) for n, w in weights.items()
    }


def load_weights(path: str) -> Weights:
    """From `path`, or from the shipped file if that is empty. Retired weights are kept too."""
    try:
        stored: dict = {"version": 1} | json_object(read_file(path or SHIPPED), path)
        if stored["version"] not in (1, FORMAT_VERSION):
            raise UserError(f"{path} is of version {stored['version']}: it needs a newer skvg-jax.")
        weights = {name: float(weight) for name, weight in dict(stored["weights"]).items()}
        weights = _migrated(weights, path) if stored["version"] == 1 else weights
        if not all(math.isfinite(weights[name]) for name in PRIORS):
            raise ValueError("a weight is not finite")
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path or SHIPPED} does not hold Cast's weights ({error!r}). "
            "Refit them with `python -m skvg_jax.models.cast.fit`."
        ) from None
    return weights


def save_weights(path: Path, weights: Weights, fitted_on: str) -> None:
    named = {name: round(weight, 3) for name, weight in weights.items()}
    stored = {"version": FORMAT_VERSION, "fitted_on": fitted_on, "weights": named}
    replace_text(path, [json.dumps(stored, indent=2), "\n"])


def _migrated(old: Weights, path: str) -> dict[str, float]:
    """A successor has its own scale, so a weight goes over as a multiple of the shipped one."""
    weights, retired = dict(load_weights("")), {}
    with SHIPPED.with_name("version1.csv").open() as file:
        for feature, shipped, successor in list(csv.reader(file))[1:]:
            if successor:
                weights[successor] *= old[feature] / float(shipped)
            else:
                retired[feature] = old[feature]
    _log.warning(
        "%s is of version 1. These of its features have no successor, so their weights are kept "
        "but not used: %s.",
        path,
        ", ".join(retired),
    )
    return weights | {f"retired/{name}": weight for name, weight in retired.items()}
