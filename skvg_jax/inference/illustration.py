"""Answers and the named cast, drawn on their photo."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

from PIL.Image import Image, registered_extensions

from data_pipelines.common.storage import replacing
from data_pipelines.records.images import Photo, open_photo
from data_pipelines.viz.drawing import draw_boxes
from skvg_jax.inference.grounder import Grounding

_GREY = "#606060"
_ANSWER_COLOURS = ("#d81b60", "#1e70d5", "#00897b", "#e06000", "#8e24aa")


def illustration(
    photo: Photo, groundings: Sequence[Grounding], cast_colours: Mapping[str, str] | None = None
) -> Image:
    cast = {name: box for grounding in groundings for name, box in grounding.cast.items()}
    names, colours = {box: name for name, box in cast.items()}, cast_colours or {}
    boxes = {box: (box, name, colours.get(name, _GREY)) for box, name in names.items()}
    answers = []
    for found, colour in zip(groundings, cycle(_ANSWER_COLOURS)):
        for box in found.boxes:
            boxes.pop(box, None)
            label = f"{found.query} ({found.score:.2f})"
            name = names.get(box, "")
            answers.append((box, f"{name}: {label}" if name else label, colours.get(name, colour)))
    scale = photo.image.width / photo.size[0]
    scaled = [
        ((x1 * scale, y1 * scale, x2 * scale, y2 * scale), label, colour)
        for (x1, y1, x2, y2), label, colour in (*boxes.values(), *answers)
    ]
    return draw_boxes(photo.image, scaled)


def save_illustration(photo: bytes, groundings: Sequence[Grounding], out: Path) -> None:
    """In the format that the name says, or else as a PNG."""
    picture = illustration(open_photo(photo), groundings)
    with replacing(out, "wb") as file:
        picture.save(file, registered_extensions().get(out.suffix.lower(), "PNG"))
