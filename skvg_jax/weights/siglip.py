"""SigLIP from transformers' checkpoint."""

from flax import nnx
from jax.typing import DTypeLike

from skvg_jax.core.parameters import InitRngs
from skvg_jax.layers.siglip import Siglip, SiglipSpec
from skvg_jax.layers.transformer import LayerSpec
from skvg_jax.weights.owlvit import CLIP_LAYER_RENAMES
from skvg_jax.weights.snapshots import config_of, restore
from skvg_jax.weights.strict import Renames

_RENAMES: Renames = [
    (r"^patches", "vision/embeddings/patch_embedding"),
    (r"^words", "text/embeddings/token_embedding/weight"),
    (r"^probe", "vision/head/probe"),
    *(
        (rf"^pooling/{part}/{ours}", f"vision/head/attention/in_proj_{theirs}#{third}")
        for third, part in enumerate(("query", "key", "value"))
        for ours, theirs in (("kernel", "weight"), ("bias", "bias"))
    ),
    (r"^pooling/output", "vision/head/attention/out_proj"),
    (r"^pooling_norm", "vision/head/layernorm"),
    (r"^pooling_mlp", "vision/head/mlp"),
    (r"^text_head", "text/head"),
    *CLIP_LAYER_RENAMES,
    (r"^(vision|text)/", r"\1_model/"),
]


def load_siglip(source: str, dtype: DTypeLike = "float32") -> Siglip:
    """From a Hub repository or a folder."""
    config = config_of(source, "siglip", "google/siglip-base-patch16-224")
    vision, text = config["vision_config"], config["text_config"]
    sizes = ("hidden_size", "num_attention_heads", "intermediate_size")
    width, heads, hidden = (vision[size] for size in sizes)
    spec = SiglipSpec(
        LayerSpec(
            width, heads, hidden, "gelu_tanh", pre_norm=True, epsilon=vision["layer_norm_eps"]
        ),
        vision["num_hidden_layers"],
        vision["image_size"],
        vision["patch_size"],
        text["vocab_size"],
        text["max_position_embeddings"],
    )
    model = nnx.eval_shape(lambda: Siglip(spec, rngs=InitRngs(0)))
    return restore(model, source, _RENAMES, r"^logit_|position_ids$", dtype)
