"""A run folder: its config, tokenizer, metrics and predictions, and where its checkpoints are."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from filelock import FileLock, Timeout
from ml_collections import ConfigDict

from data_pipelines.common.json_files import json_items, json_object
from data_pipelines.common.outputs import check_outputs
from data_pipelines.common.storage import absolute, is_local, read_file, replace_text
from data_pipelines.errors import UserError, listing
from skvg_jax.config import base_config, load_config
from skvg_jax.core.settings import settings_of, tuples

FORMAT_VERSION = 2

# Settings that older runs lack, each with the value that keeps such a run's behaviour.
_ADDED_SETTINGS = {
    "optimizer.factory": "",
    "data.keep_leaked": True,
    "data.generator": "simple",
    "batch_devices": 1,
}

_LEFT_BY_A_KILL = re.compile(r"\.lock|\.\d+-config\.json\.partial")

# These change how long a run lasts or how it is executed, not what it learns from.
_MAY_CHANGE = re.compile(
    r"total_steps|epochs|\w+_every|eval_batch_size|fsdp|microbatches|remat|label\..*"
    r"|model\.queries_at_once|data\.(source|cache|skip_invalid|box_format)"
)

_log = logging.getLogger(__name__)


class Run:
    def __init__(self, folder: str) -> None:
        self.folder = absolute(folder)
        self.config_file = self.folder / "config.json"
        self.tokenizer_file = self.folder / "tokenizer.json"
        self.metrics_file = self.folder / "metrics.jsonl"
        self.predictions_file = self.folder / "predictions.jsonl"  # written when training ends
        self.checkpoints = self.folder / "checkpoints"
        self.weights_file = self.folder / "model.safetensors"  # an export has it in their place

    def config(self) -> ConfigDict:
        return _migrate(ConfigDict(tuples(self._stored()["config"])))

    def save_config(self, config: ConfigDict, data_digest: str) -> None:
        stored = {"version": FORMAT_VERSION, "data_digest": data_digest, "config": config.to_dict()}
        replace_text(self.config_file, [json.dumps(stored, indent=1)])

    def data_digest(self) -> str:
        return self._stored()["data_digest"]

    def check_is_ours(self) -> None:
        """Refuses a folder that is neither empty nor a run."""
        check_outputs({"--workdir": self.folder}, folders=True)
        if self.config_file.exists():
            self._stored()
            if self.weights_file.exists():
                raise UserError(f"{self.folder} is an export. Train from it by --config.init_from.")
            return
        held = list(self.folder.iterdir()) if self.folder.is_dir() else [self.folder]
        if any(path.exists() and not _LEFT_BY_A_KILL.fullmatch(path.name) for path in held):
            raise UserError(f"{self.folder} is neither empty nor a run. Choose another --workdir.")

    def keep_behaviour(self, config: ConfigDict) -> None:
        """Lets a run that predates a setting resume under a config that has its new default."""
        stored, given, defaults = map(settings_of, (self.config(), config, base_config()))
        for name, value in _ADDED_SETTINGS.items():
            if stored[name] == value != given[name] == defaults[name]:
                _log.info("Keeping %s=%s, with which this run began.", name, value)
                config.update_from_flattened_dict({name: value})
        if not config.data.stored_side and stored["data.stored_side"]:
            _log.info("Keeping the size of images with which this run began.")
            config.data.stored_side = stored["data.stored_side"]

    def check_continues(self, config: ConfigDict, data_digest: str | None = None) -> None:
        """Refuses to resume as a different experiment."""
        old, new = settings_of(self.config()), settings_of(config)
        differences = [
            f"{name} was {old.get(name)!r} and is now {new.get(name)!r}"
            for name in sorted(old | new)
            if old.get(name) != new.get(name) and not _MAY_CHANGE.fullmatch(name)
        ]
        if data_digest not in (None, self.data_digest()):
            differences.append(f"the data's content (data.source was {old['data.source']!r})")
        if differences:
            advice = (
                "Leave out --config to resume it with its own settings, or choose another "
                "--workdir; --config.init_from=RUN starts from a run's weights."
            )
            raise UserError(
                listing(f"{self.folder} holds another experiment:", differences, advice)
            )

    def metrics(self) -> list[dict[str, Any]]:
        if not self.metrics_file.exists():
            return []
        # A kill may have left the last line unfinished.
        whole_lines = self.metrics_file.read_bytes().rpartition(b"\n")[0]
        return [entry for _, entry in json_items(whole_lines, self.metrics_file)]

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Held until the process ends, however it ends. Buckets have no such lock."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            if is_local(self.folder):
                try:
                    held.enter_context(FileLock(self.folder / ".lock", timeout=0))
                except Timeout:
                    raise UserError(f"Another run is writing to {self.folder}.") from None
            yield

    def _stored(self) -> dict[str, Any]:
        if not self.config_file.exists():
            raise UserError(f"{self.folder} is not a run folder: it has no config.json.")
        stored = json_object(read_file(self.config_file), self.config_file)
        ours = "data_digest" in stored and isinstance(stored.get("config"), dict)
        if not ours or stored.get("version") not in (1, FORMAT_VERSION):
            raise UserError(
                f"{self.config_file} is from a newer skvg-jax, or from another program."
            )
        return stored


def _migrate(config: ConfigDict) -> ConfigDict:
    if config.method == "cast" and "matcher" not in config.model:  # its reading was by rules
        shipped = load_config("cast")
        config.model.update({k: v for k, v in shipped.model.items() if k not in config.model})
        config.data.update(text=shipped.data.text, coref=shipped.data.coref)
        if config.label.training == "ZS":
            config.label.training = shipped.label.training
    present = settings_of(config)
    config.update_from_flattened_dict(
        {n: v for n, v in _ADDED_SETTINGS.items() if n not in present}
    )
    return config
