"""Rows of the paper's table as Markdown, CSV, LaTeX or JSON."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from data_pipelines.common.markdown import markdown_table
from skvg_jax.scoring.criteria import Row
from skvg_jax.scoring.published import beside_published

LABELS = ("id", "method", "training", "text", "criterion")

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

    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    objects = _objects(rows)
    counts = dict.fromkeys(
        (*[row.group] * (row.group is not None), *row.queries.values())
        for row in rows
        if row.queries
    )
    footer = [["", "queries", "", "", "", *map(str, count), ""] for count in counts]
    return [list(objects[0]), *(list(map(cell, line.values())) for line in objects), *footer]


def _labels(rows: Sequence[Row]) -> int:
    """How many columns come before the figures."""
    return len(LABELS) + (rows[0].group is not None)


def _objects(rows: Sequence[Row]) -> list[dict[str, Any]]:
    columns = dict.fromkeys(column for row in rows for column in row.percent)
    return [
        dict(zip(LABELS, (row.id or number, *row.label, row.criterion), strict=True))
        | ({} if row.group is None else {"group": row.group})
        | {column: row.percent.get(column) for column in columns}
        | {"unanswered": row.unanswered}
        for number, row in enumerate(rows, 1)
    ]


def _markdown(rows: Sequence[Row]) -> str:
    return markdown_table(cells(rows), _labels(rows))


def _csv(rows: Sequence[Row]) -> str:
    """Counts are further columns, so that every line is a result."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header, *body = cells(rows)
    columns = header[_labels(rows) : -1]
    writer.writerow([*header[:-1], *(f"queries_{column}" for column in columns), header[-1]])
    for row, line in zip(rows, body, strict=False):
        # A spreadsheet would run a cell that starts like a formula.
        labels = [re.sub(r"^(?=[=+\-@\t\r].)", "'", cell) for cell in line[: _labels(rows)]]
        scores = ["" if cell == "-" else cell for cell in line[_labels(rows) : -1]]
        writer.writerow([*labels, *scores, *map(row.queries.get, columns), row.unanswered])
    return text.getvalue().rstrip("\n")


def _latex(rows: Sequence[Row]) -> str:
    header, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in line) + r" \\"
        for line in cells(rows)
    )
    numbers = len(cells(rows)[0]) - _labels(rows)
    begin = rf"\begin{{tabular}}{{{'l' * _labels(rows)}{'r' * numbers}}}"
    results, counts = body[: len(rows)], body[len(rows) :]
    return "\n".join([begin, header, r"\hline", *results, r"\hline", *counts, r"\end{tabular}"])


def _json(rows: Sequence[Row]) -> str:
    objects = [
        {key: round(value, 2) if isinstance(value, float) else value for key, value in line.items()}
        | {"queries": row.queries}
        for row, line in zip(rows, _objects(rows), strict=True)
    ]
    return json.dumps(objects, indent=1)
