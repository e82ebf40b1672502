"""Answers and the named cast, drawn on their photo."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from PIL.Image import registered_extensions

from data_pipelines.common.storage import replacing
from data_pipelines.records.images import open_photo
from data_pipelines.viz.drawing import draw_boxes
from skvg_jax.inference.grounder import Grounding

_CAST_COLOUR = "#606060"
_ANSWER_COLOURS = ("#d81b60", "#1e70d5", "#00897b", "#e06000", "#8e24aa")


def save_illustration(photo: bytes, groundings: Sequence[Grounding], out: Path) -> None:
    """In the format that the name says, or else as a PNG."""
    cast = {name: box for grounding in groundings for name, box in grounding.cast.items()}
    names = {box: f"{name}: " for name, box in cast.items()}
    answers = [
        (box, f"{names.get(box, '')}{found.query} ({found.score:.2f})", colour)
        for found, colour in zip(groundings, cycle(_ANSWER_COLOURS))
        for box in found.boxes
    ]
    answered = {box for box, _, _ in answers}
    others = [(box, name, _CAST_COLOUR) for name, box in cast.items() if box not in answered]
    image, size = open_photo(photo)
    scale = image.width / size[0]
    boxes = [
        ((x1 * scale, y1 * scale, x2 * scale, y2 * scale), label, colour)
        for (x1, y1, x2, y2), label, colour in others + answers
    ]
    with replacing(out, "wb") as file:
        draw_boxes(image, boxes).save(file, registered_extensions().get(out.suffix.lower(), "PNG"))
