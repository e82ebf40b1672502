"""Names of DETR's tensors in transformers' checkpoint."""

import json
from collections.abc import Mapping
from typing import Any

from flax import nnx
from jax.typing import DTypeLike

from data_pipelines.common.hub import model_file
from data_pipelines.errors import UserError
from skvg_jax.core.parameters import InitRngs, Parameters
from skvg_jax.layers.detr import Detr
from skvg_jax.layers.transformer import LayerSpec
from skvg_jax.weights.files import read_tensors
from skvg_jax.weights.snapshots import restore
from skvg_jax.weights.strict import Renames, match_tensors

_ENCODER_RENAMES: Renames = [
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
_RENAMES: Renames = [
    (r"^encoder/", ""),
    (r"^queries", "model/query_position_embeddings/weight"),
    (r"^decoder/", "model/decoder/layers/"),
    (r"cross_attention/(q|k|v|out)(?:uery|ey|alue|put)/", r"encoder_attn/\1_proj/"),
    (r"cross_norm/", "encoder_attn_layer_norm/"),
    (r"^last_norm/", "model/decoder/layernorm/"),
    (r"^class_head/", "class_labels_classifier/"),
    (r"^box_head/", "bbox_predictor/layers/"),
    *_ENCODER_RENAMES,
]
_UNUSED = r"^(model\.decoder|model\.query_position|bbox_predictor|class_labels)|num_batches_tracked"


def load_detr_encoder(wanted: Mapping[str, Any], source: str) -> Parameters:
    """Values for a `DetrEncoder`'s parameters, from a Hub repository or a folder."""
    return match_tensors(
        wanted, read_tensors(source), _ENCODER_RENAMES, excused=_UNUSED, source=source
    )


def load_detr(source: str, dtype: DTypeLike = "float32") -> tuple[Detr, dict[str, int]]:
    """The whole detector, and its classes' indices by name."""
    config = json.loads(model_file(source, "config.json").read_bytes())
    if config.get("model_type") != "detr":
        raise UserError(f"{source} is not a DETR. Use facebook/detr-resnet-50.")
    layer = LayerSpec(
        config["d_model"], config["encoder_attention_heads"], config["encoder_ffn_dim"]
    )
    sizes = config["encoder_layers"], config["num_queries"], len(config["id2label"])
    model = nnx.eval_shape(lambda: Detr(layer, *sizes, rngs=InitRngs(0)))
    classes = {name: int(index) for index, name in config["id2label"].items()}
    return restore(model, source, _RENAMES, "num_batches_tracked", dtype), classes
