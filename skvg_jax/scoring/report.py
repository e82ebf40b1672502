"""One self-contained page for error analysis: the table, training curves and examples."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from data_pipelines.common.storage import replace_text
from data_pipelines.records.analysis import Span
from data_pipelines.records.annotations import levels_of
from skvg_jax.scoring.criteria import Result, Row, outcomes
from skvg_jax.scoring.curves import learning_curves
from skvg_jax.scoring.tables import cells

_MOST_EXAMPLES = 100  # of each level, right and wrong apart
_PICTURE_SIDE = 512


def write_report(path: str, results: Sequence[Result], rows: Sequence[Row]) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    pictures: dict[str, dict[str, Any]] = {}
    sections = [
        {
            "title": " ".join(part for part in result.rows[0].label if part != "-"),
            "curves": _curves(result.metrics) if result.metrics else None,
            "examples": list(_examples(result, pictures)),
            "queries": len(result.rows[0].images),
        }
        for result in results
    ]
    table = cells(rows)
    levels = levels_of(r for result in results if result.split for r in result.split.records)
    page = templates.get_template("report.html").render(
        table=table, levels=levels, sections=sections, pictures=pictures.values()
    )
    replace_text(path, [page])


def _examples(result: Result, pictures: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Adds the pictures that they need to `pictures`, each once."""
    split = result.split
    assert split is not None
    right = outcomes(split.records, result.answers)[:, 0] > 0
    groups = defaultdict(list)
    for record in (split.records[q.index] for scene in split.scenes for q in scene.queries()):
        groups[record.level, right[record.index]].append(record.index)
    shown = {i for group in groups.values() for i in group[:: -(-len(group) // _MOST_EXAMPLES)]}

    for number, scene in enumerate(split.scenes):
        key = f"{split.folder} {scene.image_name}"
        for query in (query for query in scene.queries() if query.index in shown):
            if key not in pictures:
                image, jpeg = split.image(number), io.BytesIO()
                image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
                image.save(jpeg, "JPEG", quality=80)
                pictures[key] = {"id": len(pictures), "size": scene.size, "data": _base64(jpeg)}
            record, answer = split.records[query.index], result.answers.get(query.index)
            clues = answer.evidence if answer else ()
            best = int(np.argmax(answer.scores)) if answer and len(answer.scores) else None
            spans = [clue.span for clue in clues if clue.span] or query.mentions
            yield {
                "record": record,
                "picture": pictures[key],
                "right": right[query.index],
                "box": None if answer is None or best is None else answer.boxes[best],
                "score": None if answer is None or best is None else answer.scores[best],
                "story": highlighted(record.story, spans),
                "clues": clues,
            }


def highlighted(text: str, spans: Iterable[Span]) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether a span covers it. Spans may overlap."""
    spans = list(spans)
    edges = sorted({0, len(text), *(edge for span in spans for edge in span)})
    return [(text[a:b], any(s <= a and b <= e for s, e in spans)) for a, b in pairwise(edges)]


def _curves(metrics: Sequence[Mapping[str, float]]) -> str:
    svg = io.BytesIO()
    learning_curves({"": metrics}).savefig(svg, format="svg")
    return _base64(svg)


def _base64(file: io.BytesIO) -> str:
    return base64.b64encode(file.getvalue()).decode()
