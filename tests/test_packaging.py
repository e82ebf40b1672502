import subprocess
import sys
import zipfile

import pytest

from tests.commands import ROOT, run

COMMANDS = [
    "train",
    "evaluate",
    "predict",
    "convert",
    "reproduce",
    "export",
    "curves",
    "demo",
    "link",
    "train_reader",
]
HEAVY = {"jax", "tensorflow", "torch", "spacy", "fastcoref", "transformers"}

pytestmark = pytest.mark.slow


def imported_by(code):
    code += "; import sys; print(*sys.modules)"
    return {
        name.partition(".")[0] for name in run(None, program=[sys.executable, "-c", code]).split()
    }


def test_a_wheel_holds_the_configs_and_data_files_and_claims_no_other_name(tmp_path):
    run("hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert {n.split("/")[0] for n in names if "dist-info" not in n} == {
        "skvg_jax",
        "data_pipelines",
    }
    for suffix in ("html", "csv", "json", "xml", "safetensors"):
        for package in ("skvg_jax", "data_pipelines"):
            assert {
                str(p.relative_to(ROOT)) for p in (ROOT / package).rglob(f"*.{suffix}")
            } <= names
    code = "import skvg_jax.config as c; print(c.__file__, c.load_config('quickstart').method)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "site", text=True
    )
    assert printed.split() == [str(tmp_path / "site/skvg_jax/config.py"), "kevili"]


def test_help_and_scoring_import_no_framework():
    modules = [
        *(f"skvg_jax.{name}" for name in COMMANDS),
        "skvg_jax.experiments.comparison",
        "benchmarks.compare",
    ]
    assert not imported_by(f"import {', '.join(modules)}") & HEAVY


def test_models_training_and_the_benchmark_need_only_jax():
    modules = "skvg_jax.experiments.train_and_test, benchmarks.ours, "
    modules += "skvg_jax.models.kevili, skvg_jax.models.levilm"
    assert imported_by(f"import {modules}") & HEAVY == {"jax"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    assert f"python -m skvg_jax.{name}" in run(f"skvg_jax.{name}", "--help")
