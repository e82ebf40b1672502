"""Rows of the paper's table as Markdown, CSV, LaTeX or JSON."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from data_pipelines.common.markdown import markdown_table
from skvg_jax.scoring.criteria import COLUMNS, Row
from skvg_jax.scoring.published import beside_published

FIELDS = ("id", "method", "training", "text", "criterion", *COLUMNS)

_LABELS = len(FIELDS) - len(COLUMNS)
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def format_table(rows: Sequence[Row], style: str, published: bool = False) -> str:
    rows = beside_published(rows) if published else rows
    return {"markdown": _markdown, "csv": _csv, "latex": _latex, "json": _json}[style](rows)


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header, the rows, and then the number of queries behind each column."""
    body = [
        [*map(str, values[:_LABELS]), *("-" if v is None else f"{v:.2f}" for v in values[_LABELS:])]
        for values in _values(rows)
    ]
    counts = dict.fromkeys(tuple(row.queries.values()) for row in rows if row.queries)
    footer = [["", "queries", "", "", "", *map(str, count)] for count in counts]
    return [list(FIELDS), *body, *footer]


def _values(rows: Sequence[Row]) -> list[list[Any]]:
    return [
        [row.id or number, *row.label, row.criterion, *map(row.percent.get, COLUMNS)]
        for number, row in enumerate(rows, 1)
    ]


def _markdown(rows: Sequence[Row]) -> str:
    return markdown_table(cells(rows), _LABELS)


def _csv(rows: Sequence[Row]) -> str:
    """Counts are further columns, so that every line is a result."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header, *body = cells(rows)
    writer.writerow([*header, *(f"queries_{column}" for column in COLUMNS)])
    for row, line in zip(rows, body, strict=False):
        # A spreadsheet would run a cell that starts like a formula.
        labels = [re.sub(r"^(?=[=+\-@\t\r].)", "'", cell) for cell in line[:_LABELS]]
        scores = ["" if cell == "-" else cell for cell in line[_LABELS:]]
        writer.writerow([*labels, *scores, *map(row.queries.get, COLUMNS)])
    return text.getvalue().rstrip("\n")


def _latex(rows: Sequence[Row]) -> str:
    header, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in line) + r" \\"
        for line in cells(rows)
    )
    begin = rf"\begin{{tabular}}{{{'l' * _LABELS}{'r' * len(COLUMNS)}}}"
    results, counts = body[: len(rows)], body[len(rows) :]
    return "\n".join([begin, header, r"\hline", *results, r"\hline", *counts, r"\end{tabular}"])


def _json(rows: Sequence[Row]) -> str:
    rounded = ([round(v, 2) if isinstance(v, float) else v for v in line] for line in _values(rows))
    objects = [
        dict(zip(FIELDS, line, strict=True), queries=row.queries)
        for row, line in zip(rows, rounded, strict=True)
    ]
    return json.dumps(objects, indent=1)
