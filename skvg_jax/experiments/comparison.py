"""Runs, predictions files and untrained methods, scored against one ground truth."""

import argparse
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_pipelines.common.outputs import check_outputs
from data_pipelines.common.progress import progress
from data_pipelines.common.storage import absolute
from data_pipelines.config import apply_data_arguments
from data_pipelines.dataset.cache import prepare, source_of
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError
from data_pipelines.records import annotations
from data_pipelines.records.format_check import sampled_sizes
from data_pipelines.records.source import Source
from skvg_jax.config import base_config, config_file, load_config
from skvg_jax.core.hosts import first_host_first, is_first_host
from skvg_jax.core.settings import apply_to_each, files_named, refuse_idle
from skvg_jax.inference.collecting import collect_answers
from skvg_jax.inference.exports import trained_run
from skvg_jax.inference.runs import Run
from skvg_jax.method import Answer
from skvg_jax.scoring.criteria import Result, check_columns, label_of, score_rows
from skvg_jax.scoring.predictions import criteria_for, read_predictions, write_predictions
from skvg_jax.scoring.published import check_is_skvg_test

_log = logging.getLogger(__name__)


class _Entrant(NamedTuple):
    name: str  # as the user gave it
    config: ConfigDict
    run: Run | None = None
    is_file: bool = False


def compare(arguments: argparse.Namespace, overrides: Sequence[str]) -> list[Result]:
    """Everything that can be refused is, before any method is run."""
    check_columns(arguments.also)
    entrants = [_entrant(kind, name, arguments.data) for kind, name in arguments.sources]
    files, methods = ([e for e in entrants if e.is_file == wanted] for wanted in (True, False))
    data = _shared_data([*methods, *files], arguments, overrides)
    source, name = source_of(data), annotations.split_name(arguments.split)
    reads = [path for entrant in entrants for path in _reads(entrant)]
    outputs = {"--save_predictions": arguments.save_predictions, "--report": arguments.report}
    check_outputs(outputs, reads, [source.location])
    check_outputs({"--report": arguments.report}, [arguments.resume])  # saving over it is fine

    splits = {id(entrant): _prepared_split(entrant, name) for entrant in methods}
    split = next(iter(splits.values()), None)
    if not split:
        [records] = annotations.read_annotations(source, data.box_format, name).values()
        # Skipping depends on the images, so where there are some, files are judged with them too.
        if arguments.report or (data.skip_invalid and _has_images(source, records)):
            split = prepare(data).split(name)
        elif not data.skip_invalid:
            annotations.refuse_problems(annotations.problems_of({name: records}), source.name)
    records = split.records if split else records
    if any(other.records != records for other in splits.values()):
        raise UserError("These runs have different data, and a table has one. Choose it by --data.")
    if arguments.published:
        check_is_skvg_test(name, records)
    groups = None if arguments.by is None else annotations.values_of(source, name, arguments.by)
    kept = _sample(records, arguments.limit)
    scored = [record for record in records if record.index in kept]
    groups = groups and [groups[record.index] for record in scored]

    def result(entrant: _Entrant, answers: Mapping[int, Answer], split: Any) -> Result:
        label, criteria = label_of(entrant.config)
        if entrant.is_file:
            chosen = any(override.startswith("--config.label.criteria=") for override in overrides)
            label, criteria = (
                label._replace(text="-"),
                criteria if chosen else criteria_for(answers),
            )
        rows = score_rows(scored, answers, label, criteria, arguments.also, groups)
        metrics = entrant.run.metrics() if entrant.run else []
        return Result(rows, answers, split, metrics)

    def sampled(split: PreparedSplit) -> PreparedSplit:
        return split.with_queries(lambda query: query if query.index in kept else None)

    formats = arguments.prediction_format or [None]
    results = {}
    for file, box_format in zip(files, formats * len(files), strict=False):
        answers = read_predictions(file.name, name, records, source.sizes, box_format)
        results[id(file)] = result(file, answers, split and sampled(split))
    for method in methods:
        its_split = sampled(splits[id(method)])
        results[id(method)] = result(method, _answers(method, its_split, arguments), its_split)
    if arguments.save_predictions and is_first_host():
        write_predictions(
            arguments.save_predictions, results[id(entrants[0])].answers, name, records
        )
    return [results[id(entrant)] for entrant in entrants]


def _sample(records: Sequence[annotations.Record], limit: int | None) -> set[int]:
    """The indices of the records of `limit` images. A larger sample holds every smaller one."""
    images = sorted({record.image for record in records})
    chosen = {images[i] for i in np.random.default_rng(0).permutation(len(images))[:limit]}
    return {record.index for record in records if record.image in chosen}


def _entrant(kind: str, name: str, data: str | None) -> _Entrant:
    if kind == "predictions":
        config = base_config()
        config.label.method = PurePath(name).stem
        return _Entrant(name, config, is_file=True)
    run = trained_run(name) if kind == "workdir" else None
    config = run.config() if run else load_config(name)
    own = config.data.source
    if data and not (own and os.path.realpath(absolute(data)) == os.path.realpath(absolute(own))):
        config.data.update(box_format="auto", skip_invalid=False)  # those described other data
    return _Entrant(name, config, run)


def _shared_data(
    entrants: Sequence[_Entrant], arguments: argparse.Namespace, overrides: Sequence[str]
) -> ConfigDict:
    """Applies the flags, and gives every entrant one reading of the data. Returns the first's."""
    apply_to_each([entrant.config for entrant in entrants], overrides)
    sections = [entrant.config.data for entrant in entrants]
    for section in sections:
        apply_data_arguments(arguments, section)
    refuse_idle(overrides, [(e.config, "file" if e.is_file else "evaluate") for e in entrants])
    if len(formats := sorted({section.box_format for section in sections} - {"auto"})) > 1:
        raise UserError(f"These runs read boxes as {' and as '.join(formats)}. Pass --box_format.")
    first = next((s for s in sections if s.source or any(s.generated)), sections[0])
    skips = any(section.skip_invalid for section in sections)
    for section in sections:
        section.update(box_format=formats[0] if formats else "auto", skip_invalid=skips)
        if not (section.source or any(section.generated)):
            section.update(
                source=first.source, generated=first.generated, generator=first.generator
            )
    return sections[0]


def _reads(entrant: _Entrant) -> list[Any]:
    own = entrant.name if entrant.is_file or entrant.run else config_file(entrant.name)
    return [own, *files_named(entrant.config)]


def _has_images(source: Source, records: Sequence[annotations.Record]) -> bool:
    return bool(np.isfinite(sampled_sizes(source.sizes, [r.image for r in records])).any())


def _prepared_split(method: _Entrant, name: str) -> PreparedSplit:
    with first_host_first("prepared"):
        data = prepare(method.config.data)
    if method.run and data.digest != method.run.data_digest():
        _log.warning(
            "This is not the data that %s was trained on: its content differs.", method.name
        )
    return data.split(name)


def _answers(
    method: _Entrant, split: PreparedSplit, arguments: argparse.Namespace
) -> dict[int, Answer]:
    from skvg_jax.inference.loading import load_method  # noqa: PLC0415 (files need no JAX)

    with progress(f"Running {method.name}"):
        loaded = load_method(method.config, method.run)
        return collect_answers(
            loaded, split, arguments.save_predictions, arguments.resume, saving=True
        )
