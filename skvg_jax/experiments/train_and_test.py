"""One experiment from end to end: prepare the data, train if need be, answer the test split."""

import contextlib
import copy
import logging

import jax
from ml_collections import ConfigDict

from data_pipelines.common.progress import progress
from data_pipelines.common.storage import replace_text
from data_pipelines.dataset.cache import prepare, source_of
from data_pipelines.dataset.splits import PreparedDataset
from data_pipelines.errors import UserError
from skvg_jax.core.hosts import first_host_first, is_first_host, wait_for_hosts
from skvg_jax.core.platform import cache_compilations
from skvg_jax.core.settings import trains
from skvg_jax.inference.checkpoints import read_progress
from skvg_jax.inference.collecting import collect_answers
from skvg_jax.inference.loading import load_method, text_encoder
from skvg_jax.inference.runs import Run
from skvg_jax.scoring.criteria import Row, label_of, score_rows
from skvg_jax.scoring.predictions import read_predictions, write_predictions
from skvg_jax.training.loop import Trainer

_log = logging.getLogger(__name__)


def run_experiment(config: ConfigDict, run: Run) -> list[Row]:
    """Does whatever the run folder still lacks, and returns its rows of the table."""
    if trains(config) and config.label.training == "ZS":
        raise UserError("This config is zero-shot, so it takes no epochs or total_steps.")
    run.check_is_ours()
    cache_compilations()
    with progress(str(run.folder)), run.lock() if is_first_host() else contextlib.nullcontext():
        config, data, trainer = plan_experiment(config, run)
        unfinished = read_progress(run).step < config.total_steps
        wait_for_hosts("checked")
        if is_first_host():
            run.save_config(config, data.digest)
            if trainer and unfinished:
                run.predictions_file.unlink(missing_ok=True)
                replace_text(run.tokenizer_file, [trainer.encoder.tokenizer.to_str()])
        if trainer:
            trainer.train(run)
        return _test(config, run, data, trainer)


def plan_experiment(
    config: ConfigDict, run: Run
) -> tuple[ConfigDict, PreparedDataset, Trainer | None]:
    """Refuses all that can be before a step is taken. The config it returns has no open value."""
    config, steps_done = copy.deepcopy(config), read_progress(run).step
    # A folder with nothing to lose may be reused, say after a mistyped setting.
    resumes = steps_done or run.predictions_file.exists()
    devices = run.config().batch_devices if resumes else jax.device_count()
    config.batch_devices = config.batch_devices or devices
    if resumes:
        run.keep_behaviour(config)
        run.check_continues(config)
        config.data.source = config.data.source or run.config().data.source
    with first_host_first("prepared"):
        data = prepare(config.data)
    if resumes:
        run.check_continues(config, data.digest)
    _check_has_stories(config, data)
    if not trains(config):
        return config, data, None

    [train] = data.for_fitting(["train"], config.data.keep_leaked)
    encoder = text_encoder(config, run if resumes else None, train.scenes)
    held_out = [split for name, split in data.splits.items() if name != "train"]
    trainer = Trainer(config, train, held_out, encoder)
    config.total_steps = trainer.total_steps
    if steps_done > config.total_steps:
        raise UserError(
            f"{run.folder} is at step {steps_done}, past total_steps={config.total_steps}."
        )
    return config, data, trainer


def _test(
    config: ConfigDict, run: Run, data: PreparedDataset, trainer: Trainer | None
) -> list[Row]:
    name = next(n for n in ("test", "testa", "val", *data.splits) if n in data.splits)
    if name != "test":
        _log.warning("There is no test split. The table is for %s.", name)
    split = data.split(name)
    finished = run.predictions_file.exists()
    wait_for_hosts("trained")
    if finished:
        answers = read_predictions(
            run.predictions_file, name, split.records, source_of(config.data).sizes, "xyxy"
        )
    else:
        method = trainer.best_method(run) if trainer else load_method(config)
        answers = collect_answers(method, split)
        if is_first_host():
            write_predictions(run.predictions_file, answers, name, split.records)
    return score_rows(split.records, answers, *label_of(config))


def _check_has_stories(config: ConfigDict, data: PreparedDataset) -> None:
    told = [bool(record.story) for split in data.splits.values() for record in split.records]
    if config.data.text == "q" or all(told):
        return
    if not any(told):
        raise UserError('No record has a story under "knowledge". Use the variant q for such data.')
    _log.warning("%d records have no story, and are read by their query alone.", told.count(False))
