"""Tensors from the files in which transformers and PyTorch save them."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from data_pipelines.common.hub import model_file
from data_pipelines.errors import UserError

_NAMES = [
    n + end for n in ("model.safetensors", "pytorch_model.bin") for end in ("", ".index.json")
]


def read_tensors(source: str) -> dict[str, np.ndarray]:
    """The weights of a Hub repository or a local folder, in one file or in shards."""
    paths = [model_file(source, *_NAMES)]
    if paths[0].suffix == ".json":
        shards = set(json.loads(paths[0].read_bytes())["weight_map"].values())
        paths = [model_file(source, name) for name in sorted(shards)]
    read = read_pytorch if paths[0].suffix == ".bin" else _read_safetensors
    return {name: tensor for path in paths for name, tensor in read(path).items()}


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is corrupt ({error}). Delete it and fetch it again.") from None


def read_pytorch(path: Path) -> dict[str, np.ndarray]:
    """Reads tensors only, so the file cannot run code."""
    try:
        import torch  # noqa: PLC0415 (an extra)
    except ImportError:
        raise UserError(f'Reading {path.name} needs PyTorch: pip install ".[torch]"') from None
    with path.open("rb") as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
            return {
                name.removeprefix("module."): tensor.detach().float().numpy()
                for name, tensor in stored.get("model", stored).items()
            }
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(
                f"{path} is corrupt, or holds more than weights ({type(error).__name__}). "
                "Download the official checkpoint again."
            ) from None
