"""OWL-ViT from transformers' checkpoint."""

from flax import nnx
from jax.typing import DTypeLike

from skvg_jax.core.parameters import InitRngs
from skvg_jax.layers.owlvit import OwlVit, OwlVitSpec, TowerSpec
from skvg_jax.weights.snapshots import config_of, restore
from skvg_jax.weights.strict import Renames

CLIP_LAYER_RENAMES: Renames = [
    (r"/positions$", "/embeddings/position_embedding/weight"),
    (r"^vision/last_norm", "vision/post_layernorm"),
    (r"^text/last_norm", "text/final_layer_norm"),
    (r"/layers/", "/encoder/layers/"),
    (r"attention/(q|k|v)(uery|ey|alue)/", r"self_attn/\1_proj/"),
    (r"attention/output/", "self_attn/out_proj/"),
    (r"attention_norm/", "layer_norm1/"),
    (r"mlp_norm/", "layer_norm2/"),
    (r"mlp/up/", "mlp/fc1/"),
    (r"mlp/down/", "mlp/fc2/"),
]
_RENAMES: Renames = [
    (r"^vision/patches", "vision/embeddings/patch_embedding"),
    (r"^vision/class_token", "vision/embeddings/class_embedding"),
    (r"^text/words", "text/embeddings/token_embedding/weight"),
    (r"^vision/first_norm", "vision/pre_layernorm"),
    *CLIP_LAYER_RENAMES,
    (r"^(vision|text)/", r"owlvit/\1_model/"),
    (r"^text_projection", "owlvit/text_projection"),
    (r"^merge_norm", "layer_norm"),
    (r"^class_projection", "class_head/dense0"),
    (r"^logit_", "class_head/logit_"),
    (r"^box_head/", "box_head/dense"),
]
# CLIP's whole-image head plays no part in detection.
_EXCUSED = r"^owlvit\.(visual_projection|logit_scale)|position_ids$"


def load_owlvit(source: str, dtype: DTypeLike = "float32") -> OwlVit:
    """From a Hub repository or a folder."""
    config = config_of(source, "owlvit", "google/owlvit-base-patch32")
    vision, text = config["vision_config"], config["text_config"]
    sizes = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    spec = OwlVitSpec(
        TowerSpec(*(vision[size] for size in sizes)),
        TowerSpec(*(text[size] for size in sizes)),
        vision["image_size"],
        vision["patch_size"],
        text["vocab_size"],
        text["max_position_embeddings"],
    )
    model = nnx.eval_shape(lambda: OwlVit(spec, rngs=InitRngs(0)))
    return restore(model, source, _RENAMES, _EXCUSED, dtype)
