"""Tables in Markdown."""

import re
from collections.abc import Iterable


def markdown_table(rows: Iterable[Iterable[object]], labels: int = 1) -> str:
    """The first row is the header. The first `labels` columns are aligned left."""
    table = [[re.sub(r"([\\|<>*`\[\]])", r"\\\1", str(cell)) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * (w - 1) + ("-" if i < labels else ":") for i, w in enumerate(widths)])
    lines = (
        (c.ljust(widths[i]) if i < labels else c.rjust(widths[i]) for i, c in enumerate(line))
        for line in table
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
