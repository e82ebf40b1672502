"""Names of DETR's tensors in transformers' checkpoint."""

from collections.abc import Mapping
from typing import Any

from skvg_jax.core.parameters import Parameters
from skvg_jax.weights.files import read_tensors
from skvg_jax.weights.strict import Renames, match_tensors

_RENAMES: Renames = [
    *((f"^resnet/stages/{stage}/", f"resnet/layer{stage + 1}/") for stage in range(4)),
    (r"^resnet/stem/", "resnet/conv1/"),
    (r"conv(\d)/frozen_norm/", r"bn\1/"),
    (r"shortcut/frozen_norm/", "downsample/1/"),
    (r"shortcut/", "downsample/0/"),
    (r"/mean$", "/running_mean"),
    (r"/variance$", "/running_var"),
    (r"^resnet/", "model/backbone/conv_encoder/model/"),
    (r"^projection/", "model/input_projection/"),
    (r"^layers/", "model/encoder/layers/"),
    (r"attention/(q|k|v|out)(?:uery|ey|alue|put)/", r"self_attn/\1_proj/"),
    (r"attention_norm/", "self_attn_layer_norm/"),
    (r"mlp/up/", "fc1/"),
    (r"mlp/down/", "fc2/"),
    (r"mlp_norm/", "final_layer_norm/"),
]
_UNUSED = r"^(model\.decoder|model\.query_position|bbox_predictor|class_labels)|num_batches_tracked"


def load_detr(wanted: Mapping[str, Any], source: str) -> Parameters:
    """Values for a `DetrEncoder`'s parameters, from a Hub repository or a folder."""
    return match_tensors(wanted, read_tensors(source), _RENAMES, excused=_UNUSED, source=source)
