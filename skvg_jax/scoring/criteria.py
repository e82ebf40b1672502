"""The paper's criteria H, R and U, over all queries and by level and area."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.records.annotations import AREAS, LEVELS, Record, area_of, levels_of
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.method import Answer

COLUMNS = ("overall", *LEVELS, "area_small", "area_medium", "area_large")
CONFIDENT = 0.5  # R and U choose among the boxes that score over this

_RIGHT = 0.5 - 1e-9  # an IoU of exactly a half counts, whichever way it was rounded
_PLACE = {"-": 0, "H": 0, "R": 1, "U": 2}


class Label(NamedTuple):
    method: str
    training: str = "-"
    text: str = "-"


@dataclass(frozen=True)
class Row:
    label: Label
    criterion: str
    percent: Mapping[str, float | None]  # by column; None where there is no query
    queries: Mapping[str, int]
    id: int | str | None = None  # by default, its place in the table
    unanswered: int | None = None  # queries with no box, skipped ones too


class Result(NamedTuple):
    rows: list[Row]
    answers: Mapping[int, Answer]
    split: PreparedSplit | None  # None if the images were not needed
    metrics: list[dict[str, float]]  # from training


def label_of(config: ConfigDict) -> tuple[Label, Sequence[str]]:
    """A config's first cells in the table, and the criteria that apply to it."""
    text = "+".join(config.data.text.upper())
    return Label(config.label.method, config.label.training, text), config.label.criteria


def outcomes(
    records: Sequence[Record], answers: Mapping[int, Answer]
) -> Float[np.ndarray, "records 3"]:
    """Each record's chance of being right under H, R and U. Skipped or unanswered, it is 0."""
    chances = np.zeros((len(records), 3))
    for place, record in enumerate(records):
        if (answer := _answer_to(record, answers)) is None:
            continue
        right = iou_xyxy(np.asarray(answer.boxes, float), np.array(record.box)) >= _RIGHT
        confident = right[answer.scores > CONFIDENT]
        hits = np.count_nonzero(confident)
        chances[place] = right[answer.scores.argmax()], hits / max(len(confident), 1), hits > 0
    return chances


def _answer_to(record: Record, answers: Mapping[int, Answer]) -> Answer | None:
    answer = answers.get(record.index)
    return answer if answer and len(answer.scores) and not record.problem else None


def accuracy(records: Sequence[Record], answers: Mapping[int, Answer]) -> float:
    """Overall, under H, in percent."""
    return float(100 * outcomes(records, answers)[:, 0].mean())


def score_rows(
    records: Sequence[Record], answers: Mapping[int, Answer], label: Label, criteria: Sequence[str]
) -> list[Row]:
    chances, members = outcomes(records, answers), _members(records)
    queries = {column: int(member.sum()) for column, member in members.items()}

    def percent(criterion: str) -> dict[str, float | None]:
        return {
            column: float(100 * chances[member, _PLACE[criterion]].mean()) if member.any() else None
            for column, member in members.items()
        }

    unanswered = sum(_answer_to(record, answers) is None for record in records)
    return [Row(label, name, percent(name), queries, unanswered=unanswered) for name in criteria]


def _members(records: Sequence[Record]) -> dict[str, Bool[np.ndarray, " records"]]:
    area = np.array([area_of(record.box) or "" for record in records])
    level = np.array([record.level or "" for record in records])
    members = (
        np.ones(len(records), bool),
        *(level == name for name in LEVELS),
        *(area == name for name in AREAS),
    )
    others = {f"level_{name}": level == name for name in levels_of(records)[len(LEVELS) :]}
    return dict(zip(COLUMNS, members, strict=True)) | others
