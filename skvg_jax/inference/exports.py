"""An export: a run's best weights, config and tokenizer, in a folder or on the Hugging Face Hub."""

import re
from pathlib import Path

from data_pipelines.common.hub import model_file
from data_pipelines.errors import UserError
from skvg_jax.inference.runs import Run


def trained_run(name: str) -> Run:
    """A run or an export. OWNER/NAME is looked for on the Hub if there is no folder OWNER."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).parent.exists():
        return Run(name)
    run = Run(str(model_file(name, "config.json").parent))
    config = run.config()
    if config.method not in ("kevili", "levilm") or config.data.source or config.data.cache:
        raise UserError(
            f"{name} names code or folders. If you trust it, download it and give its path."
        )
    for file in (run.tokenizer_file, run.weights_file):
        if model_file(name, file.name).parent != Path(run.folder):
            raise UserError(f"{name} changed while it was being fetched. Download it whole.")
    return run
