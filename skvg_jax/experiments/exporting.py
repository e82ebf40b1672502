"""Writes an export, with a model card."""

import copy
from pathlib import Path

import jax
import safetensors.numpy
from ml_collections import ConfigDict

from data_pipelines.common.outputs import new_folder
from data_pipelines.errors import UserError
from skvg_jax.core import sharding
from skvg_jax.core.parameters import parameters_of
from skvg_jax.core.settings import trains
from skvg_jax.inference.checkpoints import Progress, best_parameters, read_progress
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.inference.runs import Run
from skvg_jax.scoring.criteria import label_of

_CARD = """---
library_name: skvg-jax
tags: [visual-grounding]
---

# {title}

Given a photo, a short story about it and a query, it finds the query's box. It has {size:,}
parameters, and `config.json` has every setting. {measured}

```sh
python -m skvg_jax.predict --workdir THIS --image photo.jpg --story "..." --query "..."
```

`THIS` is this folder, or its name on the Hugging Face Hub.
"""


def export(run: Run, out: Path) -> None:
    if not trains(config := run.config()) or run.weights_file.exists():
        raise UserError(f"{run.folder} has no checkpoints to export.")
    with new_folder(out) as folder:
        shapes = parameters_of(abstract_network(config))
        shapes = sharding.sharded_shapes(shapes, sharding.one_device_mesh())
        parameters, exported = jax.device_get(best_parameters(run, shapes)), Run(str(folder))
        exported.weights_file.write_bytes(safetensors.numpy.save(parameters, {"version": "1"}))
        exported.tokenizer_file.write_bytes(run.tokenizer_file.read_bytes())
        exported.save_config(_without_paths(config), run.data_digest())
        card = _CARD.format(
            title=" ".join(part for part in label_of(config)[0] if part != "-"),
            size=sum(array.size for array in parameters.values()),
            measured=_measured(read_progress(run)),
        )
        (folder / "README.md").write_text(card, encoding="utf-8")


def _without_paths(config: ConfigDict) -> ConfigDict:
    """They say nothing on another machine, and something of this one."""
    config = copy.deepcopy(config)
    config.data.update(source="", cache="")
    for section, names in (
        (config, ["init_from"]),
        (config.data, ["tokenizer"]),
        (config.pretrained, list(config.pretrained)),
    ):
        for name in names:
            if section[name] and Path(section[name]).expanduser().is_absolute():
                section[name] = Path(section[name]).name
    return config


def _measured(progress: Progress) -> str:
    if not progress.best_step:
        return f"These are the weights of step {progress.step}, which were not validated."
    return (
        f"These are the weights of step {progress.best_step}, which were right on "
        f"{progress.best_accuracy:.1f}% of their own data's `val` split."
    )
