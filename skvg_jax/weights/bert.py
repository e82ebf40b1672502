"""Names of BERT's tensors in transformers' checkpoints."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from data_pipelines.common.hub import pretrained_config
from data_pipelines.errors import UserError
from skvg_jax.core.parameters import Parameters
from skvg_jax.layers.bert import BertSpec
from skvg_jax.weights.files import read_tensors
from skvg_jax.weights.strict import Renames, match_tensors

LAYER_RENAMES: Renames = [
    (r"attention/(query|key|value)/", r"attention/self/\1/"),
    (r"attention/output/", "attention/output/dense/"),
    (r"attention_norm/", "attention/output/LayerNorm/"),
    (r"mlp/up/", "intermediate/dense/"),
    (r"mlp/down/", "output/dense/"),
    (r"mlp_norm/", "output/LayerNorm/"),
]
RENAMES: Renames = [
    (r"^(bert/)?(word|position|token_type)s$", r"\1embeddings/\2_embeddings/weight"),
    (r"^(bert/)?norm/", r"\1embeddings/LayerNorm/"),
    (r"^(bert/)?layers/", r"\1encoder/layer/"),
    *LAYER_RENAMES,
]


def load_bert(wanted: Mapping[str, Any], source: str) -> Parameters:
    """Values for a `Bert`'s parameters, from a Hub repository or a folder."""
    tensors = {_current_name(name): tensor for name, tensor in read_tensors(source).items()}
    excused = r"^(cls|pooler)\.|position_ids$"
    return match_tensors(wanted, tensors, RENAMES, excused=excused, source=source)


def check_sizes(sizes: Mapping[str, Any], source: str) -> None:
    """Tensors' shapes alone would let a wrong number of heads pass."""
    folder = Path(source).expanduser()
    if source == "random" or (folder.is_dir() and not (folder / "config.json").exists()):
        return
    if (config := pretrained_config(source))["model_type"] != "bert":
        raise UserError(f"{source} is a {config['model_type']}, not a BERT.")
    theirs = asdict(BertSpec.from_transformers(config))
    flags = [
        f"--config.model.bert.{name}={theirs[name]}"
        for name, size in sizes.items()
        if name != "dropout" and size != theirs[name]
    ]
    if flags:
        raise UserError(f"{source} is another size of BERT. Pass {' '.join(flags)}")


def _current_name(name: str) -> str:
    """Google's original release calls a norm's parameters gamma and beta."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name)).removeprefix("bert.")
