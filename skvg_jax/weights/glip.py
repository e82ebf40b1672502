"""Official GLIP checkpoints, and the folders that they are converted to."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from data_pipelines.common.hub import converted_once, model_file
from data_pipelines.common.storage import local_copy
from data_pipelines.errors import UserError, listing
from skvg_jax.core.parameters import Parameters
from skvg_jax.weights import bert
from skvg_jax.weights.files import read_pytorch, read_tensors
from skvg_jax.weights.strict import Renames, match_tensors

FORMAT = {"format": "skvg-jax GLIP", "version": "1"}

_log = logging.getLogger(__name__)

_SWIN: Renames = [
    (r"^swin/patches/", "swin/patch_embed/proj/"),
    (r"^swin/patch_norm/", "swin/patch_embed/norm/"),
    (r"^swin/stages/(\d)/", r"swin/layers/\1/blocks/"),
    (r"^swin/merges/(\d)/", r"swin/layers/\1/downsample/"),
    *((f"^swin/norms/{i}/", f"swin/norm{i + 1}/") for i in range(3)),
    *(
        (rf"^(swin/.*)attention/{role}/(bias|kernel)", rf"\1attn/qkv/\2#{third}")
        for third, role in enumerate(("query", "key", "value"))
    ),
    (r"kernel#", "weight#"),
    (r"^(swin/.*)attention/output/", r"\1attn/proj/"),
    (r"^(swin/.*)position_bias", r"\1attn/relative_position_bias_table"),
    (r"^(swin/.*)mlp/up/", r"\1mlp/fc1/"),
    (r"^(swin/.*)mlp/down/", r"\1mlp/fc2/"),
    (r"^swin/", "backbone/body/"),
]
_PYRAMID: Renames = [
    *((f"^fpn/laterals/{i}/", f"fpn/fpn_inner{i + 2}/") for i in range(3)),
    *((f"^fpn/outputs/{i}/", f"fpn/fpn_layer{i + 2}/") for i in range(3)),
    *((f"^fpn/extras/{i}/", f"fpn/top_blocks/p{i + 6}/") for i in range(2)),
    (r"^fpn/", "backbone/fpn/"),
]
_TOWER: Renames = [
    *(
        rename
        for side, letter in (("image", "v"), ("text", "l"))
        for rename in (
            (f"fusion/{side}_norm/", f"fusion/b_attn/layer_norm_{letter}/"),
            (f"fusion/{side}_gate", f"fusion/b_attn/gamma_{letter}"),
            (f"fusion/{side}_key/", f"fusion/b_attn/attn/{letter}_proj/"),
            (f"fusion/{side}_value/", f"fusion/b_attn/attn/values_{letter}_proj/"),
            (f"fusion/{side}_output/", f"fusion/b_attn/attn/out_{letter}_proj/"),
        )
    ),
    (r"(dyconv/\w+)/norm/", r"\1/bn/"),
    *((f"dyconv/{b}/", f"dyconv/DyConv/{i}/") for i, b in enumerate(("coarser", "same", "finer"))),
    (r"scale_attention/", "AttnConv/1/"),
    (r"squeeze/", "relu/fc/0/"),
    (r"excite/", "relu/fc/2/"),
    *(
        (f"^tower/{layer}/{part}/", f"rpn/head/dyhead_tower/{3 * layer + i}/")
        for layer in range(8)
        for i, part in enumerate(("fusion", "text_layer", "dyconv"))
    ),
]
_HEADS: Renames = [
    (r"^heads/box/", "heads/bbox_pred/"),
    (r"^heads/text_projection/", "heads/dot_product_projection_text/"),
    (r"^heads/level_gains/(\d)", r"heads/scales/\1.scale"),
    (r"^heads/log_temperature", "heads/log_scale"),
    (r"^heads/token_bias", "heads/bias_lang"),
    (r"^heads/bias$", "heads/bias0"),
    (r"^heads/", "rpn/head/"),
]
RENAMES: Renames = [
    (r"^glip/", ""),
    *_SWIN,
    *_PYRAMID,
    *_TOWER,
    *_HEADS,
    *bert.RENAMES,
    (r"^bert/", "language_backbone/body/model/"),
]
_UNUSED = "relative_position_index|position_ids|anchor_generator|cls_logits|pooler|resizer"


def write_converted(
    tensors: Mapping[str, np.ndarray], wanted: Mapping[str, Any], folder: Path, source: str
) -> None:
    parameters = match_tensors(wanted, tensors, RENAMES, excused=_UNUSED, source=source)
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / "model.safetensors.partial"
    safetensors.numpy.save_file(parameters, partial, FORMAT)
    partial.replace(folder / "model.safetensors")


def pretrained(config: ConfigDict, wanted: Mapping[str, Any]) -> Parameters:
    """From a converted folder or a `.pth`, local or in a bucket, or the Hub's OWNER/NAME/FILE."""
    source = config.pretrained.glip
    if source == "random":
        return {}
    source = local_copy(source)
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _fetch_and_convert(source, wanted)
    parameters = read_tensors(str(folder))
    with safetensors.safe_open(folder / "model.safetensors", "numpy") as file:
        if file.metadata() != FORMAT:
            raise UserError(f"{folder} was not written by this version of skvg_jax.convert.")
    shapes = {(name, value.shape) for name, value in parameters.items()}
    if unlike := shapes ^ {(name, value.shape) for name, value in wanted.items()}:
        headline = f"{source} is another size of GLIP than the config's (variants: tiny, large):"
        raise UserError(listing(headline, sorted({name for name, _ in unlike})[:5]))
    return parameters


def _fetch_and_convert(source: str, wanted: Mapping[str, Any]) -> Path:
    path = Path(source).expanduser()
    if not path.is_file():
        repository, _, filename = source.rpartition("/")
        if repository.count("/") != 1 or not source[0].isalnum():
            raise UserError(f"pretrained.glip is {source}, which does not exist.")
        try:
            path = model_file(repository, filename)
        except UserError as error:
            raise UserError(f"{error} Here that is --config.pretrained.glip=PATH.") from None

    def write(folder: Path) -> None:
        _log.info("Converting %s", path)
        write_converted(read_pytorch(path), wanted, folder, source)

    return converted_once(str(path), FORMAT, write)
