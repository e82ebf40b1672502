"""Rows of the paper's table as Markdown, CSV, LaTeX or JSON."""

import csv
import io
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from data_pipelines.common.markdown import markdown_table
from data_pipelines.records.annotations import LEVELS
from skvg_jax.scoring.criteria import Row
from skvg_jax.scoring.published import beside_published

LABELS = ("id", "method", "training", "text", "criterion")

_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_LATEX = str.maketrans(_ESCAPES)


def format_table(rows: Sequence[Row], style: str, published: bool = False) -> str:
    rows = beside_published(rows) if published else rows
    return {"markdown": _markdown, "csv": _csv, "latex": _latex, "json": _json}[style](rows)


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The header, the rows, and then the number of queries behind each column."""
    objects = _objects(rows)
    body = [
        [_cell(column, value) + _uncertainty(row, column) for column, value in line.items()]
        for row, line in zip(rows, objects, strict=True)
    ]
    counts = {(row.group, *row.queries.values()): row for row in rows if row.queries}
    footers = ({"method": "queries", "group": row.group, **row.queries} for row in counts.values())
    return [list(objects[0]), *body, *([str(f.get(c, "")) for c in objects[0]] for f in footers)]


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    return f"{value:.2g}" if column == "p_value" else f"{value:.2f}"


def _uncertainty(row: Row, column: str) -> str:
    spread, ends = row.spread.get(column), row.intervals.get(column)
    return ("" if spread is None else f" ± {spread:.2f}") + (
        f" ({ends[0]:.1f}, {ends[1]:.1f})" if ends else ""
    )


def _labels(rows: Sequence[Row]) -> int:
    """How many columns come before the figures."""
    return len(LABELS) + (rows[0].group is not None)


def _objects(rows: Sequence[Row]) -> list[dict[str, Any]]:
    columns = dict.fromkeys(column for row in rows for column in row.percent)
    notes = dict.fromkeys(note for row in rows for note in row.notes)
    return [
        dict(zip(LABELS, (row.id or number, *row.label, row.criterion), strict=True))
        | ({} if row.group is None else {"group": row.group})
        | {column: row.percent.get(column) for column in columns}
        | {note: row.notes.get(note) for note in notes}
        | {"unanswered": row.unanswered}
        for number, row in enumerate(rows, 1)
    ]


def _markdown(rows: Sequence[Row]) -> str:
    return markdown_table(cells(rows), _labels(rows))


def _csv(rows: Sequence[Row]) -> str:
    """Counts, spreads and intervals are further columns, so that every line is a result."""
    lines = []
    for row, line in zip(rows, _objects(rows), strict=True):
        unanswered = line.pop("unanswered")
        line |= {f"queries_{column}": count for column, count in row.queries.items()}
        line |= {f"spread_{column}": spread for column, spread in row.spread.items()}
        for column, ends in row.intervals.items():
            line[f"low_{column}"], line[f"high_{column}"] = ends or (None, None)
        lines.append(line | {"unanswered": unanswered})

    def cell(column: str, value: Any) -> str:
        if isinstance(value, str):  # a spreadsheet would run one that starts like a formula
            return re.sub(r"^(?=[=+\-@\t\r].)", "'", value)
        return "" if value is None else _cell(column, value)

    text = io.StringIO()
    writer = csv.DictWriter(text, list(lines[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({c: cell(c, value) for c, value in line.items()} for line in lines)
    return text.getvalue().rstrip("\n")


def _latex(rows: Sequence[Row]) -> str:
    """For booktabs. Each group's best are bold, and empty columns are left out."""
    names, *lines = cells(rows)
    table = [{n: c.translate(_LATEX) for n, c in zip(names, line, strict=True)} for line in lines]
    body, counts = table[: len(rows)], table[len(rows) :]
    for row, line in zip(rows, body, strict=True):
        rivals = [other for other in rows if other.group == row.group]
        for column, figure in row.percent.items():
            best = max(other.percent.get(column) or 0 for other in rivals)
            if (
                figure
                and len(rivals) > 1
                and column != "best_guess"
                and round(figure, 2) == round(best, 2)
            ):
                line[column] = re.sub(r"^\S+", r"\\textbf{\g<0>}", line[column])
    kept = [n for n in names if n == "method" or any(line[n] not in ("-", "0") for line in body)]

    headings = [_heading(name) for name in kept]
    above, rules, start = [], "", 1
    for title, members in itertools.groupby(title for title, _ in headings):
        width = len(list(members))
        above += [rf"\multicolumn{{{width}}}{{c}}{{{title}}}"] if title else [""] * width
        rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}" if title else ""
        start += width

    def typeset(lines: Sequence[Mapping[str, str]]) -> list[str]:
        return [" & ".join(line[name] for name in kept) + r" \\" for line in lines]

    alignment = "".join("l" if name in (*LABELS, "group") else "r" for name in kept)
    header = [" & ".join(above) + r" \\", rules] if rules else []
    header.append(" & ".join(word.translate(_LATEX) for _, word in headings) + r" \\")
    parts = [*header, r"\midrule", *typeset(body), r"\midrule", *typeset(counts)]
    begin, end = rf"\begin{{tabular}}{{{alignment}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", *parts, r"\bottomrule", end])


def _heading(column: str) -> tuple[str, str]:
    """The title over its group of columns, if any, and its own."""
    kind, _, rest = column.partition("_")
    if column in LEVELS or kind in ("level", "area"):
        return "Area" if kind == "area" else "Difficulty", (rest or column).capitalize()
    named = {"id": "ID", "mean": "Mean IoU", "iou": f"IoU {rest}", "recall": f"R@{rest}", "p": "p"}
    return "", named.get(kind, column.replace("_", " ").capitalize())


def _json(rows: Sequence[Row]) -> str:
    def rounded(value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            return {key: rounded(item, key) for key, item in value.items()}
        if isinstance(value, tuple):
            return list(map(rounded, value))
        return float(_cell(key, value)) if isinstance(value, float) else value

    objects = [
        line
        | {"queries": row.queries}
        | {k: v for k in ("intervals", "spread") if (v := getattr(row, k))}
        for row, line in zip(rows, _objects(rows), strict=True)
    ]
    return json.dumps(list(map(rounded, objects)), indent=1)
