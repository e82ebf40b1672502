"""The figures that Chen et al. (CVPR 2023) published for SK-VG's test split."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_pipelines.errors import UserError
from data_pipelines.records.annotations import Record, area_of
from skvg_jax.scoring.criteria import COLUMNS, Label, Row


def published_rows() -> list[Row]:
    """Table 2 by its own ids, then Table 1's other methods, by the paper's reference numbers."""
    with Path(__file__).with_suffix(".csv").open() as file:
        return [
            Row(
                Label(line["method"], line["training"], line["text"]),
                line["criterion"],
                {column: float(line[column]) if line[column] else None for column in COLUMNS},
                queries={},
                id=int(line["id"]) if line["id"].isdigit() else line["id"],
            )
            for line in csv.DictReader(file)
        ]


def check_is_skvg_test(split: str, records: Sequence[Record]) -> None:
    """By its counts. Those of the levels hold however they are spelt."""
    levels = sorted(Counter(record.level for record in records).values())
    areas = sorted(Counter(area_of(record.box) for record in records).values())
    if split != "test" or (levels != [1743, 1827, 3028] and areas != [500, 942, 5156]):
        raise UserError(
            "--published sets SK-VG's figures beside yours, so it needs SK-VG's test split: 6,598 "
            f"queries, of which 3,028 are easy and 1,743 hard. This {split} split of "
            f"{len(records):,} queries is not it."
        )


def beside_published(rows: Sequence[Row]) -> list[Row]:
    """Each row followed by its published twin, and Table 1's other methods at the end."""
    published = published_rows()
    combined = []
    for number, row in enumerate(rows, 1):
        twins = [p for p in published if (p.label, p.criterion) == (row.label, row.criterion)]
        combined += [replace(row, id=number), *(_marked(replace(p, id=number)) for p in twins)]
    return combined + [_marked(row) for row in published if isinstance(row.id, str)]


def _marked(row: Row) -> Row:
    return replace(row, label=row.label._replace(method=f"{row.label.method} (published)"))
