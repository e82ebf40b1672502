"""Tiny training runs, and what they leave behind."""

import functools
import json
import os
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from filelock import FileLock

from skvg_jax.inference.runs import Run
from tests.commands import run


def arguments(model, folder, **overrides):
    settings = [f"--config.{name.replace('__', '.')}={value}" for name, value in overrides.items()]
    return ["skvg_jax.train", "--config", f"tests/tiny.py:{model}", "--workdir", folder, *settings]


@functools.cache
def reference_run(model):
    """An uninterrupted run on one device, made once for all tests: its folder and its table."""
    folder = Path(os.environ["SKVG_CACHE"]).parent / f"reference-{model}"
    table = folder.with_suffix(".md")
    with FileLock(folder.with_suffix(".lock")):
        if not table.exists():
            table.write_text(run(*arguments(model, folder)))
    return folder, table.read_text()


def logged(folder, name):
    return [entry[name] for entry in Run(str(folder)).metrics() if name in entry]


def saved_steps(folder):
    return sorted(int(p.name) for p in (folder / "checkpoints").glob("*") if p.name.isdigit())


def last_state(folder):
    path = folder / "checkpoints" / str(saved_steps(folder)[-1])
    checkpointer, state = ocp.PyTreeCheckpointer(), {}
    for item in ("parameters", "opt_state"):
        tree = checkpointer.metadata(path / item).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        state[item] = checkpointer.restore(path / item, ocp.args.PyTreeRestore(None, as_numpy))
    return state


def best_boxes(path):
    return [json.loads(line)["boxes"][0] for line in path.read_text().splitlines()]


def wait_until(condition, process, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
