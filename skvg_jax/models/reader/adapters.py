"""The file of what the reader learned: its adapters and heads, without RoBERTa."""

import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from jax.typing import DTypeLike

from data_pipelines.errors import UserError
from skvg_jax.core.parameters import InitRngs, Parameters, parameters_of, with_parameters
from skvg_jax.models.reader.network import TRAINED, Adapted, ReaderNetwork, load_squad

FORMAT_VERSION = "1"
SHIPPED = Path(__file__).with_name("adapters.safetensors")


def save_adapters(path: Path, parameters: Parameters) -> None:
    trained = {n: np.asarray(p, np.float16) for n, p in parameters.items() if re.search(TRAINED, n)}
    path.write_bytes(safetensors.numpy.save(trained, {"version": FORMAT_VERSION}))


def load_network(source: str, path: str, dtype: DTypeLike) -> ReaderNetwork:
    """`source`'s RoBERTa with the adapters of `path`, or the shipped ones if that is empty."""
    file = Path(path).expanduser() if path else SHIPPED
    try:
        with safetensors.safe_open(file, "np") as opened:
            version = (opened.metadata() or {}).get("version")
        stored = safetensors.numpy.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{file} cannot be read as the reader's adapters ({error}).") from None
    if version != FORMAT_VERSION:
        raise UserError(f"{file} is from a newer skvg-jax, or from another program.")
    squad = load_squad(source, dtype)
    network = nnx.eval_shape(lambda squad: ReaderNetwork(squad, rngs=InitRngs(0)), squad)
    shapes, frozen = parameters_of(network), parameters_of(squad)
    wanted = {name: value.shape for name, value in shapes.items() if re.search(TRAINED, name)}
    if wanted != {name: value.shape for name, value in stored.items()}:
        raise UserError(f"{file} was trained on a RoBERTa of another size than {source}.")
    values = {
        name: jnp.asarray(stored[name].astype(np.float32))
        if name in stored
        else frozen[name.removeprefix("squad/").replace("/base/", "/")]
        for name in shapes
    }
    network = with_parameters(network, values)
    for _, module in list(nnx.iter_modules(network)):
        for name, child in list(vars(module).items()):
            if isinstance(child, Adapted):
                setattr(module, name, child.merged())
    return network
