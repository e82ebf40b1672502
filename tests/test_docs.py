"""The docs' own code, run as it is written."""

import re
import shlex
import sys

from skvg_jax import evaluate
from tests.commands import ROOT, call
from tests.datasets import red_boxes


def test_from_an_empty_file_to_latex(tmp_path, monkeypatch):
    page = (ROOT / "docs/comparing.md").read_text()
    code, commands = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "sh"))
    (tmp_path / "methods").mkdir()
    (tmp_path / "methods/middle.py").write_text(code)
    red_boxes(tmp_path / "DIR", test=4)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])  # as `python -m` does
    printed = [call(evaluate, *shlex.split(line)[3:]) for line in commands.splitlines()]
    assert re.search(r"(?s)\\toprule.*Difference.*1 & Middle.*2 & whole.*\\bottomrule", printed[-1])
