"""Names of Swin's tensors in transformers' checkpoints."""

import re
from collections.abc import Mapping
from typing import Any

from skvg_jax.core.parameters import Parameters
from skvg_jax.weights.files import read_tensors
from skvg_jax.weights.strict import Renames, match_tensors

_RENAMES: Renames = [
    (r"^patches/", "embeddings/patch_embeddings/projection/"),
    (r"^patch_norm/", "embeddings/norm/"),
    (r"^stages/(\d)/", r"encoder/layers/\1/blocks/"),
    (r"^merges/(\d)/", r"encoder/layers/\1/downsample/"),
    (r"^norms/2/", "layernorm/"),
    (r"attention/(query|key|value)/", r"attention/self/\1/"),
    (r"attention/output/", "attention/output/dense/"),
    (r"position_bias", "attention/self/relative_position_bias_table"),
    (r"/norm1/", "/layernorm_before/"),
    (r"/norm2/", "/layernorm_after/"),
    (r"mlp/up/", "intermediate/dense/"),
    (r"mlp/down/", "output/dense/"),
]


def load_swin(wanted: Mapping[str, Any], source: str) -> Parameters:
    """Values for a `Swin` that is given BGR, as GLIP's is. A classifier has only the last norm."""
    wanted = {name: shape for name, shape in wanted.items() if not re.match("norms/[01]/", name)}
    tensors = {name.removeprefix("swin."): x for name, x in read_tensors(source).items()}
    excused = r"^classifier\.|relative_position_index$"
    loaded = match_tensors(wanted, tensors, _RENAMES, excused=excused, source=source)
    return loaded | {"patches/kernel": loaded["patches/kernel"][:, :, ::-1].copy()}
