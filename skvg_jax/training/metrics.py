"""Averages over the steps since the last entry, written to `metrics.jsonl` and TensorBoard."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from data_pipelines.common.json_files import json_lines
from data_pipelines.common.storage import absolute, copy_files, is_local, replace_text
from skvg_jax.inference.runs import Run


class Window:
    """Totals are divided once, when the window closes."""

    def __init__(self) -> None:
        self._losses: Counter[str] = Counter()
        self._queries = self._flops = self._gradient_norm = 0.0
        self._start = time.perf_counter()
        self.seconds_waiting = self.seconds_compiling = 0.0

    def add(self, metrics: Mapping[str, Any], flops: float) -> None:
        values = {name: float(value) for name, value in metrics.items() if name != "stop"}
        self._queries += values.pop("queries")
        self._gradient_norm = values.pop("gradient_norm")
        self._losses.update(values)
        self._flops += flops

    def close(self, peak_flops: float) -> dict[str, float]:
        seconds = time.perf_counter() - self._start - self.seconds_compiling
        return {
            **{name: total / self._queries for name, total in self._losses.items()},
            "gradient_norm": self._gradient_norm,
            "queries_per_second": self._queries / seconds,
            "flop_utilisation": self._flops / seconds / peak_flops,
            "input_wait_share": self.seconds_waiting / seconds,
        }


class MetricsLog:
    def __init__(self, run: Run, steps_done: int) -> None:
        """Drops the entries of steps that were lost and will be run again."""
        from tensorboardX import SummaryWriter  # noqa: PLC0415 (it imports PyTorch if it can)

        self._file = run.metrics_file
        self._lines = list(json_lines(e for e in run.metrics() if e["step"] <= steps_done))
        replace_text(self._file, self._lines)
        # Its writer can hang on a bucket, which therefore gets copies of a local folder.
        self._events = self._written = run.folder / "tensorboard"
        if not is_local(self._events):
            self._scratch = tempfile.TemporaryDirectory()
            self._written = absolute(self._scratch.name)
        self._board = SummaryWriter(str(self._written), purge_step=steps_done + 1)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._lines.extend(json_lines([{"step": step, **values}]))
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        if is_local(self._file):
            with self._file.open("a") as file:
                file.write(self._lines[-1])
        else:  # an object in a bucket cannot be appended to
            self._file.write_text("".join(self._lines))
            self._board.flush()
            copy_files(self._written, self._events)

    def close(self) -> None:
        self._board.close()
        if not is_local(self._events):
            copy_files(self._written, self._events)
            self._scratch.cleanup()
