"""Places a picture on its canvas and, in training, varies it without making its text false."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageEnhance, ImageOps

from data_pipelines.batching.geometry import Canvas, resized
from data_pipelines.records.analysis import Span
from data_pipelines.records.scenes import Box, Query, Scene, Story

_SIDE = re.compile(r"\b(left|right)(?=(?:most|wards?|hand(?:ed)?|side)?\b)", re.I)
_PLACE = re.compile(
    r"\b(?:(?:left|right|top|bottom|upper|lower|fore|back|front)(?:most|wards?|hand|side|ground)?"
    r"|middle|cent(?:er|re|ral)\w*|corners?|edges?|sides?|half|near\w*|clos(?:er|est)|f[au]rthe\w+"
    r"|first|second|third|fourth|fifth|last)\b",
    re.I,
)


@dataclass(frozen=True)
class PlacedScene:
    """A scene as a model sees it."""

    picture: Image.Image
    frame: tuple[int, int, int, int]  # the picture's corners on the canvas
    stories: tuple[Story, ...]  # with boxes on the canvas


def plain_view(scene: Scene, image: Image.Image, config: ConfigDict) -> PlacedScene:
    return _view(scene, image, (0, 0, *scene.size), resized(scene.size, config.sides), (0, 0))


def augmented_view(
    scene: Scene, image: Image.Image, canvas: Canvas, config: ConfigDict, rng: np.random.Generator
) -> PlacedScene:
    options = config.augment
    if rng.random() < options.flip:
        scene, image = flip_scene(scene), ImageOps.mirror(image)
    region: Box = (0, 0, *scene.size)
    if rng.random() < options.crop and not _names_a_place(scene, config.text != "q"):
        region = _crop_around([query.box for query in scene.queries()], scene.size, rng)

    sides = options.sides[rng.integers(len(options.sides))] if options.sides else config.sides
    width, height = resized((region[2] - region[0], region[3] - region[1]), sides)
    shrink = min(1, canvas[1] / width, canvas[0] / height)  # a crop may change the aspect ratio
    width, height = max(1, int(width * shrink)), max(1, int(height * shrink))
    corner = (0, 0)
    if options.shift:
        corner = (
            int(rng.integers(canvas[1] - width + 1)),
            int(rng.integers(canvas[0] - height + 1)),
        )
    view = _view(scene, image, region, (width, height), corner)

    picture = view.picture
    if options.colour:  # hue stays, since texts name colours
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            picture = enhancer(picture).enhance(1 + options.colour * rng.uniform(-1, 1))
    return replace(view, picture=picture)


def flip_scene(scene: Scene) -> Scene:
    """The stories, queries, spans and boxes of the scene's mirror image."""
    width = scene.size[0]

    def flip_query(query: Query, story: str) -> Query:
        x1, y1, x2, y2 = query.box
        return Query(
            swap_sides(query.text),
            query.index,
            (width - x2, y1, width - x1, y2),
            query.head and _span_after_swap(query.head, query.text),
            tuple(_span_after_swap(mention, story) for mention in query.mentions),
        )

    stories = (
        Story(swap_sides(story.text), tuple(flip_query(q, story.text) for q in story.queries))
        for story in scene.stories
    )
    return replace(scene, stories=tuple(stories))


def names_a_side(scene: Scene) -> bool:
    return any(map(_SIDE.search, scene.texts()))


def swap_sides(text: str) -> str:
    return _SIDE.sub(lambda match: _other_side(match[0]), text)


def _other_side(word: str) -> str:
    other = "right" if word.lower() == "left" else "left"
    return other.upper() if word.isupper() else other.title() if word.istitle() else other


def _span_after_swap(span: Span, text: str) -> Span:
    growth = [(m.end(), len(_other_side(m[0])) - len(m[0])) for m in _SIDE.finditer(text)]
    start, end = (at + sum(change for after, change in growth if after <= at) for at in span)
    return start, end


def _names_a_place(scene: Scene, reads_story: bool) -> bool:
    return any(map(_PLACE.search, scene.texts(reads_story)))


def _crop_around(boxes: Sequence[Box], size: tuple[int, int], rng: np.random.Generator) -> Box:
    """Takes up to a fifth off each side, and nothing off any box."""
    corners, extent = np.array(boxes), np.array(size)
    low = rng.random(2) * corners[:, :2].min(0).clip(0, extent / 5)
    high = extent - rng.random(2) * (extent - corners[:, 2:].max(0)).clip(0, extent / 5)
    return (low[0], low[1], high[0], high[1])


def _view(
    scene: Scene, image: Image.Image, region: Box, size: tuple[int, int], corner: tuple[int, int]
) -> PlacedScene:
    """Draws `region` of the original at `size`, with its top left at `corner` of the canvas."""
    stored = np.tile(image.size, 2)
    stored_region = np.minimum(np.array(region) * stored / np.tile(scene.size, 2), stored)
    picture = image.resize(size, Image.Resampling.BILINEAR, tuple(stored_region))
    left, top, right, bottom = region

    def place(query: Query) -> Query:
        x1, x2 = (
            corner[0] + size[0] * min(max((x - left) / (right - left), 0), 1)
            for x in query.box[::2]
        )
        y1, y2 = (
            corner[1] + size[1] * min(max((y - top) / (bottom - top), 0), 1)
            for y in query.box[1::2]
        )
        return Query(query.text, query.index, (x1, y1, x2, y2), query.head, query.mentions)

    stories = tuple(Story(story.text, tuple(map(place, story.queries))) for story in scene.stories)
    return PlacedScene(picture, (*corner, corner[0] + size[0], corner[1] + size[1]), stories)
