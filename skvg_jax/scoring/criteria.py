"""The paper's criteria H, R and U, over all queries and by level and area."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError
from data_pipelines.records.annotations import AREAS, LEVELS, Record, area_of, levels_of
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.method import Answer

COLUMNS = ("overall", *LEVELS, "area_small", "area_medium", "area_large")
CONFIDENT = 0.5  # R and U choose among the boxes that score over this

PerBox = Float[np.ndarray, " boxes"]

_ROUNDING = 1e-9  # an IoU of exactly a half counts, whichever way it was rounded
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
    unanswered: int | None = None  # present targets with no box, skipped ones too
    group: str | None = None  # the value that its records share, in a table split by a key
    # Each record's part in each column, from 0 to 1, or NaN if it is not in that column.
    samples: Mapping[str, Float[np.ndarray, " records"]] = field(
        default_factory=dict, compare=False
    )
    images: Sequence[str] = field(default=(), compare=False)  # of those records
    intervals: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)
    spread: Mapping[str, float | None] = field(default_factory=dict)  # over the runs it averages
    notes: Mapping[str, float | None] = field(default_factory=dict)  # further columns


class Result(NamedTuple):
    rows: list[Row]
    answers: Mapping[int, Answer]
    split: PreparedSplit | None  # None if the images were not needed
    metrics: list[dict[str, float]]  # from training


def label_of(config: ConfigDict) -> tuple[Label, Sequence[str]]:
    """A config's first cells in the table, and the criteria that apply to it."""
    text = "+".join(config.data.text.upper())
    shipped = "KeViLI", "LeViLM", "LeViLM from Swin and BERT"
    aided = config.model.get("from_scratch") and config.label.method in shipped
    method = f"{config.label.method} with aids" if aided else config.label.method
    method = method or config.model.get("name", "")
    return Label(method, config.label.training, text), config.label.criteria


def outcomes(
    records: Sequence[Record], answers: Mapping[int, Answer]
) -> Float[np.ndarray, "records 3"]:
    """Each record's chance of being right under H, R and U. Skipped or unanswered, it is 0."""
    return _under_criteria(records, _ranked(records, answers), _measure("iou_0.5"))


def accuracy(records: Sequence[Record], answers: Mapping[int, Answer]) -> float:
    """Overall, under H, in percent."""
    chances = outcomes([record for record in records if not record.absent], answers)[:, 0]
    return float(100 * chances.sum() / max(len(chances), 1))


def score_rows(
    records: Sequence[Record],
    answers: Mapping[int, Answer],
    label: Label,
    criteria: Sequence[str],
    also: Sequence[str] = (),
    groups: Sequence[str] | None = None,
) -> list[Row]:
    """`also` names further columns. With a group for each record, each group gets its own rows."""
    ranked, members = _ranked(records, answers), _members(records)
    values = dict.fromkeys(members, _under_criteria(records, ranked, _measure("iou_0.5")))
    for column in also:
        members[column] = members["overall"]
        values[column] = _under_criteria(records, ranked, _measure(column))
    if all(record.best_guess is not None for record in records):
        members["best_guess"] = members["overall"]
        values["best_guess"] = np.array([[record.best_guess] * 3 for record in records])
    unanswered = members["overall"] & [not (found and len(found[0])) for found in ranked]

    images = [record.image for record in records]

    def row(criterion: str, group: str | None) -> Row:
        chosen = np.full(len(records), True) if groups is None else np.array(groups) == group
        samples = {
            column: np.where(member & chosen, values[column][:, _PLACE[criterion]], np.nan)
            for column, member in members.items()
        }
        queries = {column: int((member & chosen).sum()) for column, member in members.items()}
        missed = int((unanswered & chosen).sum())
        return Row(
            label, criterion, percent_of(samples), queries, None, missed, group, samples, images
        )

    names = [None] if groups is None else sorted(set(groups))
    return [row(criterion, group) for group in names for criterion in criteria]


def percent_of(samples: Mapping[str, Float[np.ndarray, " records"]]) -> dict[str, float | None]:
    return {
        c: None if np.isnan(x).all() else float(100 * np.nanmean(x)) for c, x in samples.items()
    }


def check_columns(also: Sequence[str]) -> None:
    for column in also:
        _measure(column)


def _measure(column: str) -> Callable[[PerBox], PerBox]:
    """What each box is worth in a column, from the IoUs of a query's boxes, best-scoring first."""
    if column == "mean_iou":
        return lambda ious: ious
    if match := re.fullmatch(r"iou_(0?\.\d*[1-9]\d*)", column):
        least = float(match[1]) - _ROUNDING
        return lambda ious: 1.0 * (ious >= least)
    if match := re.fullmatch(r"recall_([1-9]\d*)", column):
        top = int(match[1])
        return lambda ious: np.full(len(ious), 1.0 * (ious[:top] >= 0.5 - _ROUNDING).any())
    raise UserError(f"There is no column {column!r}. Try mean_iou, iou_0.75 or recall_5.")


def _ranked(
    records: Sequence[Record], answers: Mapping[int, Answer]
) -> list[tuple[PerBox, PerBox] | None]:
    """The IoUs and scores of each record's boxes, best-scoring first. None if it has no answer."""

    def of(record: Record, answer: Answer) -> tuple[PerBox, PerBox]:
        order = np.argsort(-answer.scores, kind="stable")
        boxes = np.asarray(answer.boxes, float).reshape(-1, 4)[order]
        return iou_xyxy(boxes, np.array(record.box)), answer.scores[order]

    return [
        of(r, answers[r.index]) if r.index in answers and not r.problem else None for r in records
    ]


def _under_criteria(
    records: Sequence[Record],
    ranked: Sequence[tuple[PerBox, PerBox] | None],
    measure: Callable[[PerBox], PerBox],
) -> Float[np.ndarray, "records 3"]:
    """An absent target is right where the criterion is left with no box to choose."""
    chances = np.zeros((len(records), 3))
    for place, (record, found) in enumerate(zip(records, ranked, strict=True)):
        if found is None:
            continue
        worth = measure(found[0])
        confident = worth[found[1] > CONFIDENT]
        if record.absent:
            chances[place] = not len(worth), not len(confident), not len(confident)
        elif len(worth):
            mean = confident.sum() / max(len(confident), 1)
            chances[place] = worth[0], mean, confident.max(initial=0)
    return chances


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
