"""Answers and the named cast, drawn on their photo."""

import os
from collections.abc import Sequence
from itertools import cycle

from PIL.Image import Image

from data_pipelines.records.images import open_image
from data_pipelines.viz.drawing import draw_boxes
from skvg_jax.inference.grounder import Grounding

_CAST_COLOUR = "#606060"
_ANSWER_COLOURS = ("#d81b60", "#1e70d5", "#00897b", "#e06000", "#8e24aa")


def illustrate(photo: str, groundings: Sequence[Grounding]) -> Image:
    cast = {name: box for grounding in groundings for name, box in grounding.cast.items()}
    names = {box: f"{name}: " for name, box in cast.items()}
    answers = [
        (found.box, f"{names.get(found.box, '')}{found.query} ({found.score:.2f})", colour)
        for found, colour in zip(groundings, cycle(_ANSWER_COLOURS))
        if found.box
    ]
    answered = {box for box, _, _ in answers}
    others = [(box, name, _CAST_COLOUR) for name, box in cast.items() if box not in answered]
    return draw_boxes(open_image(os.path.expanduser(photo)), others + answers)
