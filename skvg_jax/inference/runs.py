"""A run folder: its config, tokenizer, metrics and predictions, and where its checkpoints are."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from filelock import FileLock, Timeout
from ml_collections import ConfigDict

from data_pipelines.common.storage import absolute, is_local, parse_json, replace_text
from data_pipelines.errors import UserError, listing
from skvg_jax.core.settings import flatten, tuples

FORMAT_VERSION = 2

# Settings that older runs lack, each with the value that keeps such a run's behaviour.
_ADDED_SETTINGS = {"optimizer.factory": ""}

# These change how long a run lasts or how it is executed, not what it learns from.
_MAY_CHANGE = re.compile(
    r"total_steps|epochs|\w+_every|eval_batch_size|fsdp|microbatches|remat|label\..*"
    r"|model\.queries_at_once|data\.(source|cache|skip_invalid|box_format)"
)


class Run:
    def __init__(self, folder: str) -> None:
        self.folder = absolute(folder)
        self.config_file = self.folder / "config.json"
        self.tokenizer_file = self.folder / "tokenizer.json"
        self.metrics_file = self.folder / "metrics.jsonl"
        self.predictions_file = self.folder / "predictions.jsonl"  # written when training ends
        self.checkpoints = self.folder / "checkpoints"

    def config(self) -> ConfigDict:
        return _migrate(ConfigDict(tuples(self._stored()["config"])))

    def save_config(self, config: ConfigDict, data_digest: str) -> None:
        stored = {"version": FORMAT_VERSION, "data_digest": data_digest, "config": config.to_dict()}
        replace_text(self.config_file, [json.dumps(stored, indent=1)])

    def check_continues(self, config: ConfigDict, data_digest: str | None = None) -> None:
        """Refuses to resume as a different experiment."""
        old, new = dict(flatten(self.config().to_dict())), dict(flatten(tuples(config.to_dict())))
        differences = [
            f"{name} was {old.get(name)!r} and is now {new.get(name)!r}"
            for name in sorted(old | new)
            if old.get(name) != new.get(name) and not _MAY_CHANGE.fullmatch(name)
        ]
        if data_digest not in (None, self._stored()["data_digest"]):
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
        return [json.loads(line) for line in self.metrics_file.read_text().split("\n")[:-1]]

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
        stored = parse_json(self.config_file.read_bytes(), str(self.config_file))
        if not isinstance(stored, dict) or stored.get("version") not in (1, FORMAT_VERSION):
            raise UserError(
                f"{self.config_file} is from a newer skvg-jax, or from another program."
            )
        return stored


def _migrate(config: ConfigDict) -> ConfigDict:
    present = dict(flatten(config.to_dict()))
    config.update_from_flattened_dict(
        {n: v for n, v in _ADDED_SETTINGS.items() if n not in present}
    )
    return config
