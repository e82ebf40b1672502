"""The paper's criteria H, R and U, over all queries and by level and area."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
    group: str | None = None  # the value that its records share, in a table split by a key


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
    """Each record's chance of being right under H, R and U. Skipped or unanswered, it is 0.

    An absent target is right where the criterion is left with no box to choose.
    """
    chances = np.zeros((len(records), 3))
    for place, record in enumerate(records):
        if record.absent and not record.problem and record.index in answers:
            scores = answers[record.index].scores
            chances[place] = not len(scores), *[not (scores > CONFIDENT).any()] * 2
        if record.absent or (answer := _answer_to(record, answers)) is None:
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
    chances = outcomes([record for record in records if not record.absent], answers)[:, 0]
    return float(100 * chances.sum() / max(len(chances), 1))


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

    unanswered = sum(_answer_to(r, answers) is None for r in records if not r.absent)
    return [Row(label, name, percent(name), queries, unanswered=unanswered) for name in criteria]


def grouped_rows(
    rows: Sequence[Row],
    records: Sequence[Record],
    answers: Mapping[int, Answer],
    groups: Sequence[str],
) -> list[Row]:
    """One method's rows again for each value of `groups`, which has one for each record."""
    members = defaultdict(list)
    for record, group in zip(records, groups, strict=True):
        members[group].append(record)
    label, criteria = rows[0].label, [row.criterion for row in rows]
    blank, none = dict.fromkeys(rows[0].percent), dict.fromkeys(rows[0].queries, 0)
    return [
        replace(row, percent={**blank, **row.percent}, queries={**none, **row.queries}, group=group)
        for group in sorted(members)
        for row in score_rows(members[group], answers, label, criteria)
    ]


def _members(records: Sequence[Record]) -> dict[str, Bool[np.ndarray, " records"]]:
    area = np.array([area_of(record.box) or "" for record in records])
    level = np.array([record.level or "" if not record.absent else "" for record in records])
    absent = np.array([record.absent for record in records])
    members = (
        ~absent,
        *(level == name for name in LEVELS),
        *(area == name for name in AREAS),
    )
    unknown = levels_of(record for record in records if not record.absent)[len(LEVELS) :]
    others = {f"level_{name}": level == name for name in unknown}
    others |= {"absent": absent} if absent.any() else {}
    return dict(zip(COLUMNS, members, strict=True)) | others
