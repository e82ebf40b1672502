"""LeViLM (section 4.2): GLIP on the prompt "Query: T. Knowledge: K.", matched to entities."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from skvg_jax.core.parameters import Parameters
from skvg_jax.models.levilm.model import LeViLM
from skvg_jax.weights import glip
from skvg_jax.weights.bert import check_sizes, load_bert
from skvg_jax.weights.strict import load_part
from skvg_jax.weights.swin import load_swin

build = LeViLM


def pretrained(config: ConfigDict, wanted: Mapping[str, Any]) -> Parameters:
    """GLIP or, in a config that names none, only its two backbones."""
    if "glip" in config.pretrained:
        return glip.pretrained(config, wanted)
    check_sizes(config.model.bert, config.pretrained.bert)
    swin = load_part("glip/swin/", load_swin, wanted, config.pretrained.swin)
    return swin | load_part("glip/bert/", load_bert, wanted, config.pretrained.bert)
