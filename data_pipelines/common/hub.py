"""Pretrained models' files, tokenizers and configs, from a local folder or the Hugging Face Hub."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from data_pipelines.common import storage
from data_pipelines.common.progress import progress
from data_pipelines.errors import UserError

REVISIONS = {
    "deepset/roberta-base-squad2": "adc3b06f79f797d1c575d5479d6f5efe54a9e3b4",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "microsoft/swin-tiny-patch4-window7-224": "d00d478bfaf1f417d34a1186673ad4b4be264c51",
}


def model_file(source: str, *filenames: str) -> Path:
    """The first of these files that `source` has. If it is cached, the Hub is not contacted."""
    import huggingface_hub as hub  # noqa: PLC0415 (slow, and a warm start needs none)

    folder, revision = Path(source).expanduser(), REVISIONS.get(source)
    with _explained(source, filenames[0]):
        for name in filenames:
            path: Any = folder / name
            if not folder.is_dir():
                path = hub.try_to_load_from_cache(source, name, revision=revision)
            if isinstance(path, str | Path) and Path(path).is_file():
                return Path(path)
        for name in () if folder.is_dir() else filenames:
            with contextlib.suppress(hub.errors.RemoteEntryNotFoundError):
                return Path(hub.hf_hub_download(source, name, revision=revision))
    raise UserError(f"{source} has no {' or '.join(filenames)}.")


def pretrained_tokenizer(source: str) -> Tokenizer:
    def export(folder: Path) -> None:
        tokenizer = _from_pretrained("AutoTokenizer", source)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes an empty one
            raise UserError(f"{source} has no tokenizer files.")
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))

    return Tokenizer.from_file(str(converted_once(source, "tokenizer", export) / "tokenizer.json"))


def pretrained_config(source: str) -> dict[str, Any]:
    """With transformers' defaults filled in."""

    def export(folder: Path) -> None:
        _from_pretrained("AutoConfig", source).to_json_file(folder / "config.json", use_diff=False)

    return json.loads((converted_once(source, "config", export) / "config.json").read_bytes())


def converted_once(source: str, recipe: object, write: Callable[[Path], None]) -> Path:
    """The folder of the cache that `write` fills. A changed `source` or `recipe` gets another."""
    path = Path(source).expanduser().resolve()
    files = filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path])
    stamps = [(file, storage.file_stamp(file)) for file in files]
    identity = repr((recipe, stamps or (source, REVISIONS.get(source)))).encode()
    folder = storage.cache_folder() / "weights" / storage.digest([identity])
    with storage.build_once(folder) as needed:
        if needed:
            write(Path(folder))
    return Path(folder)


def _from_pretrained(auto_class: str, source: str) -> Any:
    import transformers  # noqa: PLC0415 (takes seconds, which is why its results are cached)

    with _explained(source, auto_class.removeprefix("Auto").lower()):
        return getattr(transformers, auto_class).from_pretrained(
            os.path.expanduser(source), revision=REVISIONS.get(source), trust_remote_code=False
        )


@contextlib.contextmanager
def _explained(source: str, wanted: str) -> Iterator[None]:
    try:
        with progress(f"Fetching {source}"):
            yield
    except Exception as error:  # a broken connection raises the HTTP library's own kinds
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if Path(source).expanduser().is_dir():
            raise UserError(f"The {wanted} in {source} cannot be read ({cause}).") from None
        raise UserError(
            f"{source} is not a folder, and its {wanted} could not be fetched from the Hugging "
            f"Face Hub ({cause}). Check the name, the connection and the room in HF_HOME and try "
            "again, or download the model elsewhere and give its local path in the config."
        ) from None
