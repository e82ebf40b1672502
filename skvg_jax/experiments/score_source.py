"""One source of answers, scored on one split."""

import argparse
from collections.abc import Sequence
from pathlib import PurePath

from data_pipelines.common.storage import absolute
from data_pipelines.config import apply_data_arguments
from data_pipelines.dataset.cache import prepare, source_of
from data_pipelines.records.annotations import problems_of, read_annotations, refuse_problems
from skvg_jax.config import base_config, load_config
from skvg_jax.core.hosts import first_host_first
from skvg_jax.core.settings import apply_overrides
from skvg_jax.inference.runs import Run
from skvg_jax.scoring.criteria import Label, Result, label_of, score_rows
from skvg_jax.scoring.predictions import criteria_for, read_predictions


def evaluate(
    kind: str, name: str, arguments: argparse.Namespace, overrides: Sequence[str]
) -> Result:
    if kind == "predictions":
        return _score_file(name, arguments, overrides)

    from skvg_jax.inference.loading import load_method  # noqa: PLC0415 (a file needs no JAX)

    run = Run(name) if kind == "workdir" else None
    config = run.config() if run else load_config(name)
    if arguments.data and str(absolute(arguments.data)) != config.data.source:
        config.data.update(box_format="auto", skip_invalid=False)  # those described other data
    apply_overrides(config, overrides)
    apply_data_arguments(arguments, config.data)
    with first_host_first("prepared"):
        split = prepare(config.data).split(arguments.split)
    answers = dict(load_method(config, run).answer_split(split))
    rows = score_rows(split.records, answers, *label_of(config))
    return Result(rows, answers, split, run.metrics() if run else [])


def _score_file(name: str, arguments: argparse.Namespace, overrides: Sequence[str]) -> Result:
    config = base_config()
    if all(kind == "predictions" for kind, _ in arguments.sources):
        apply_overrides(config, overrides)
    apply_data_arguments(arguments, config.data)
    # Only a report needs the images.
    split = prepare(config.data).split(arguments.split) if arguments.report else None
    splits = read_annotations(source_of(config.data), config.data.box_format, arguments.split)
    if not config.data.skip_invalid:
        refuse_problems(problems_of(splits))
    [records] = splits.values()
    answers = read_predictions(absolute(name), records)
    rows = score_rows(records, answers, Label(PurePath(name).stem), criteria_for(answers))
    return Result(rows, answers, split, [])
