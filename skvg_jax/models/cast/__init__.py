"""Cast: grounding that its user need not train, and that says why."""

from ml_collections import ConfigDict

from data_pipelines.errors import UserError
from skvg_jax.models.cast.method import Cast
from skvg_jax.models.cast.weights import load_weights


def load(config: ConfigDict) -> Cast:
    if config.method != "cast":
        raise UserError(f"This is a config for {config.method}. Start from configs/cast.py.")
    if config.data.text == "q":
        raise UserError(
            "Cast reads stories. To do without, pass --config.model.stages.story=False."
        )
    if config.model.dtype not in ("bfloat16", "float32"):
        raise UserError(f"model.dtype is {config.model.dtype!r}. Choose bfloat16 or float32.")
    return Cast(config.model, load_weights(config.model.weights))
