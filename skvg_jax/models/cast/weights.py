"""Cast's weights: one for each feature, fitted by `fit.py` from the priors below.

Every feature is signed so that more is better. The part of a name before the slash is the stage
that it belongs to.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from data_pipelines.common.json_files import json_object
from data_pipelines.common.storage import read_file, replace_text
from data_pipelines.errors import UserError

FORMAT_VERSION = 1  # a file with no "version" is of version 1
SHIPPED = Path(__file__).with_name("weights.json")

PRIORS = {
    # Which boxes are people whom a story would be about
    "person/logit": 0.5,
    "person/lead": 0.5,
    "person/size": 0.5,
    "person/group": 0.5,
    # That the one looked for is none of the candidates
    "absent/person": -3.0,
    "absent/thing": -3.0,
    "absent/no people": 3.0,
    "absent/no such thing": 2.0,
    "absent/in passing": 3.0,
    "absent/unfound": 0.5,
    "absent/undescribed": 6.0,
    "absent/together": 2.0,
    "absent/stranger": 8.0,
    "appearance/sex": 0.7,
    "appearance/age": 0.5,
    "appearance/shape": 0.3,
    "appearance/posture": 0.3,
    "appearance/title": 0.3,
    "appearance/worn": 1.0,
    "appearance/near": 0.5,
    "appearance/colour": 0.7,
    "appearance/item colour": 0.5,
    "position/side": 0.7,
    "position/half": 0.7,
    "position/rank": 0.7,
    "position/edge": 0.7,
    "position/middle": 1.0,
    "position/height": 1.0,
    "position/depth": 1.0,
    "bearing/close": 1.0,
    "bearing/own side": 1.0,
    "bearing/depth": 1.0,
    "bearing/height": 1.0,
    "bearing/level": 0.5,
    "bearing/between": 1.5,
    "joint/overlap": 2.0,
    # Whom the query means
    "link/rule": 2.0,
    "link/name": 6.0,
    "link/words": 0.5,
    "link/stated": 3.0,
    "link/implied": 3.0,
    "link/reversed": 1.0,
    "link/reworded": 1.0,
    "reader/answer": 1.3,
    "query/excluded": 4.0,
    "query/nobody": -3.0,
    "query/describes": 2.0,
    "query/in passing": 1.0,
    "reader/silence": 1.0,
    # How much the query's own visual clues count, with and without the story's beside them
    "query/clues with story": 0.6,
    "query/clues alone": 1.0,
    # Things
    "thing/logit": 1.0,
    "thing/phrase": 0.5,
    "thing/landmark": 0.5,
    "thing/not a person": 1.0,
    "thing/colour": 0.7,
    "keeper/close": 1.0,
    "keeper/touching": 1.0,
}
_COLUMNS = {name: column for column, name in enumerate(PRIORS)}

Weights = Float[np.ndarray, " features"]


def column(name: str) -> int:
    return _COLUMNS[name]


def stack(
    features: Mapping[str, ArrayLike], shape: tuple[int, ...]
) -> Float[np.ndarray, "... features"]:
    stacked = np.zeros((*shape, len(PRIORS)), np.float32)
    for name, values in features.items():
        stacked[..., _COLUMNS[name]] = values
    return stacked


def without_stages(weights: Weights, stages: Collection[str]) -> Weights:
    return weights * np.array([name.split("/")[0] not in stages for name in PRIORS])


def load_weights(path: str) -> Weights:
    """From `path`, or from the shipped file if that is empty."""
    try:
        stored: dict = {"version": 1} | json_object(read_file(path or SHIPPED), path)
        if stored["version"] != FORMAT_VERSION:
            raise UserError(f"{path} is of version {stored['version']}: it needs a newer skvg-jax.")
        return np.array([stored["weights"][name] for name in PRIORS], np.float32)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path or SHIPPED} does not hold this version's Cast weights ({error!r}). "
            "Refit them with `python -m skvg_jax.models.cast.fit`."
        ) from None


def save_weights(path: Path, weights: Weights, fitted_on: str) -> None:
    named = {name: round(float(weight), 3) for name, weight in zip(PRIORS, weights, strict=True)}
    stored = {"version": FORMAT_VERSION, "fitted_on": fitted_on, "weights": named}
    replace_text(path, [json.dumps(stored, indent=2), "\n"])
