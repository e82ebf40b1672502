"""From a config, or a run folder, to a method that is ready to answer."""

from collections.abc import Iterable

from ml_collections import ConfigDict
from tokenizers import Tokenizer

from data_pipelines.batching.tokenization import TextEncoder, load_tokenizer
from data_pipelines.errors import UserError, blamed_on
from data_pipelines.records.scenes import Scene
from skvg_jax.core import sharding
from skvg_jax.core.parameters import parameters_of
from skvg_jax.core.platform import cache_compilations
from skvg_jax.core.settings import trains
from skvg_jax.inference import checkpoints, initialise
from skvg_jax.inference.answering import NetworkMethod
from skvg_jax.inference.exports import trained_run
from skvg_jax.inference.runs import Run
from skvg_jax.method import Method
from skvg_jax.models import method_module


def text_encoder(config: ConfigDict, run: Run | None, scenes: Iterable[Scene] = ()) -> TextEncoder:
    """The tokenizer goes with the weights: the run's own, else that of the run it starts from."""
    for folder in (run, trained_run(config.init_from) if config.init_from else None):
        if folder and folder.tokenizer_file.exists():
            tokenizer = Tokenizer.from_str(folder.tokenizer_file.read_text())
            break
    else:
        tokenizer = load_tokenizer(config.data.tokenizer, scenes, config.model.bert.vocabulary)
    if (words := tokenizer.get_vocab_size()) > config.model.bert.vocabulary:
        raise UserError(
            f"The tokenizer has {words} tokens, but the model has room for "
            f"{config.model.bert.vocabulary}. Pass --config.model.bert.vocabulary={words}."
        )
    return TextEncoder(tokenizer, config.data)


def load_method(config: ConfigDict, run: Run | None = None, one_device: bool = False) -> Method:
    cache_compilations()
    module = method_module(config.method)
    if hasattr(module, "load"):
        with blamed_on(f"The method {config.method} cannot be loaded"):
            return module.load(config)
    if trains(config) and run is None:
        raise UserError("This config needs training. Train it, then pass its folder as --workdir.")

    mesh = sharding.one_device_mesh() if one_device else sharding.device_mesh()
    network = initialise.abstract_network(config)
    shapes = sharding.sharded_shapes(parameters_of(network), mesh)
    if run and trains(config):
        parameters = checkpoints.best_parameters(run, shapes)
    else:
        parameters = initialise.initial_parameters(config, shapes)
    return NetworkMethod(network, config, text_encoder(config, run), mesh).using(parameters)
