"""Places a picture on its canvas and, in training, varies it without making its text false."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageEnhance, ImageOps

from data_pipelines.batching.directions import can_be_mirrored, flip_scene, may_place_or_count
from data_pipelines.batching.geometry import Canvas, resized
from data_pipelines.records.scenes import Box, Query, Scene, Story

_WORTH_DRAFTING = 512  # pixels; JPEG decodes at a half, a quarter or an eighth for less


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
    """An `image` that is not yet decoded is decoded at no more than the size that is needed."""
    options = config.augment
    texts = scene.texts(config.text != "q")
    mirrored = rng.random() < options.flip and all(map(can_be_mirrored, texts))
    scene = flip_scene(scene) if mirrored else scene
    region: Box = (0, 0, *scene.size)
    if rng.random() < options.crop and not any(map(may_place_or_count, texts)):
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
    if max(image.size) > _WORTH_DRAFTING:
        needed = np.multiply(scene.size, (width, height)) / np.subtract(region[2:], region[:2])
        image.draft(None, tuple(np.ceil(needed).astype(int).tolist()))
    view = _view(
        scene, ImageOps.mirror(image) if mirrored else image, region, (width, height), corner
    )
    if not options.colour:
        return view
    return replace(
        view, picture=_recoloured(view.picture, *1 + options.colour * rng.uniform(-1, 1, 3))
    )


def _recoloured(
    picture: Image.Image, brightness: float, contrast: float, saturation: float
) -> Image.Image:
    """Hue stays, since texts name colours. The first two take one pass, through a table."""
    levels = (np.arange(256) * brightness).clip(0, 255)
    grey = np.average(levels, weights=picture.reduce(4).convert("L").histogram())
    table = (grey + contrast * (levels - grey)).clip(0, 255).round().astype(int).tolist()
    return ImageEnhance.Color(picture.point(3 * table)).enhance(saturation)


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
