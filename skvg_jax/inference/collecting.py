"""Asks a method a split's queries, checks its answers, and keeps them if it fails."""

import logging
import os
import time
from dataclasses import replace
from typing import Any

import numpy as np

from data_pipelines.common.storage import absolute, cache_folder
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError, describe
from skvg_jax.core.hosts import is_first_host
from skvg_jax.method import Answer, Method
from skvg_jax.scoring.checks import checked_numbers, in_pixels
from skvg_jax.scoring.predictions import read_as_written, write_predictions

FAULTY = "The method's answers are faulty:"
REMEDY = "Set its box_format to {}"

_SECONDS_BETWEEN_SAVES = 30

_log = logging.getLogger(__name__)


def collect_answers(
    method: Method,
    split: PreparedSplit,
    out: str | None = None,
    resume: str | None = None,
    saving: bool = False,
) -> dict[int, Answer]:
    """Unfinished answers go to `out` if that is free, and otherwise into the cache.

    With `saving`, they also go into the cache every so often, in case of a kill.
    """
    answers: dict[int, Answer] = {}
    remaining = split
    if resume:
        answers, _, box_format = read_as_written(resume, split.name, split.records, None)
        if (box_format or "xyxy") != (method.box_format or "xyxy"):
            raise UserError(f"{resume} does not hold this method's unfinished answers.")
        remaining = split.with_queries(lambda query: None if query.index in answers else query)
    sizes = {scene.image_name: scene.size for scene in split.scenes}
    place_of = f"{split.name}[{{}}]".format
    spare = cache_folder() / "unfinished" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl"
    saved_at = time.monotonic()
    try:
        for index, answer in method.answer_split(remaining.blind) if remaining.asked else ():
            if index in answers or index not in range(len(split.records)):
                raise UserError(f"{FAULTY} {place_of(index)} is answered twice, or is no record.")
            answers[int(index)] = checked(answer, place_of(index))
            if saving and is_first_host() and time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                if not spare.exists():
                    _log.info("If this is killed, pass --resume %s to go on.", spare)
                write_predictions(spare, answers, split.name, split.records, method.box_format)
                saved_at = time.monotonic()
        finished = in_pixels(
            answers,
            split.records,
            lambda images: np.array([sizes[image] for image in images], float),
            method.box_format,
            FAULTY,
            place_of,
            REMEDY,
        )
        spare.unlink(missing_ok=True)
        return finished
    except (Exception, KeyboardInterrupt) as error:
        if not (answers and is_first_host()):
            raise
        path = out if out and not absolute(out).exists() else spare
        write_predictions(path, answers, split.name, split.records, method.box_format)
        cause = "Interrupted." if isinstance(error, KeyboardInterrupt) else describe(error)
        raise UserError(
            f"{cause}\nIts {len(answers)} answers so far are in {path}. To go on from them, give "
            "`evaluate` that file as --resume."
        ) from error


def checked(answer: Any, place: str) -> Answer:
    try:
        if not isinstance(answer, Answer):
            raise ValueError(f"it is a {type(answer).__name__}, not an Answer")
        boxes, scores = checked_numbers(answer.boxes, answer.scores)
    except ValueError as problem:
        raise UserError(f"{FAULTY} {place}: {problem}") from None
    return replace(answer, boxes=boxes, scores=scores)
