"""Tensors from the files in which transformers and PyTorch save them."""

import json
import zipfile
from pathlib import Path
from typing import Any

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
    path.stat()  # a missing file is not a corrupt one
    try:
        # A trainer saves its optimizer, schedule and scores too, in classes that need not be built.
        is_zip = zipfile.is_zipfile(path)
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        stand_ins = [(_empty if name.endswith("defaultdict") else _Inert, name) for name in unsafe]
        with torch.serialization.safe_globals(stand_ins):
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
        return {
            name.removeprefix("module."): tensor.detach().float().numpy()
            for name, tensor in stored.get("model", stored).items()
        }
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} is corrupt, or its model holds more than weights ({type(error).__name__}). "
            "Download the official checkpoint again."
        ) from None


class _Inert:
    def __init__(self, *_: Any) -> None: ...
    def __setstate__(self, _: Any) -> None: ...


def _empty(*_: Any) -> dict:
    return {}
