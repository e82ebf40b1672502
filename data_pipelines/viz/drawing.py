"""Labelled boxes, drawn on a picture."""

import functools
import importlib.resources
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw, ImageFont

from data_pipelines.records.scenes import Box


def draw_boxes(image: Image.Image, boxes: Sequence[tuple[Box, str, str]]) -> Image.Image:
    """A copy of `image` with each (box in its pixels, label, colour) drawn on it."""
    picture = image.convert("RGB")
    pen = ImageDraw.Draw(picture)
    size = max(12, round(min(max(picture.size) / 40, min(picture.size) / 10)))
    for box, _, colour in boxes:
        pen.rectangle(_within(box, picture), outline=colour, width=max(2, size // 7))

    # Labels come last, so that no outline crosses one.
    font, margin = _font(size), size // 4
    taken: list[Box] = []
    for box, label, colour in boxes:
        text = "\n".join(_lines(label, font, picture.width - 2 * margin))
        if not text:
            continue
        left, top, right, bottom = pen.multiline_textbbox((0, 0), text, font)
        width, height = right - left + 2 * margin, bottom - top + 2 * margin
        plate = _free_place(_within(box, picture), width, height, picture, taken)
        taken.append(plate)
        pen.rectangle(plate, colour)
        origin = (plate[0] + margin - left, plate[1] + margin - top)
        pen.multiline_text(origin, text, _ink_on(colour), font)
    return picture


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accented letters.
    file = importlib.resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(str(file), size)


def _within(box: Box, picture: Image.Image) -> Box:
    x1, x2 = sorted(min(max(x, 0), picture.width - 1) for x in box[::2])
    y1, y2 = sorted(min(max(y, 0), picture.height - 1) for y in box[1::2])
    return x1, y1, x2, y2


def _lines(label: str, font: ImageFont.FreeTypeFont, width: float) -> Iterator[str]:
    """Breaks between words, or inside one that is wider than a line."""
    rest = " ".join(label.split())
    while rest:
        end = len(rest)
        while end > 1 and font.getlength(rest[:end]) > width:
            end = rest.rindex(" ", 0, end) if " " in rest[:end] else end - 1
        yield rest[:end]
        rest = rest[end:].lstrip()


def _free_place(
    box: Box, width: float, height: float, picture: Image.Image, taken: Sequence[Box]
) -> Box:
    """On the box's top edge, or as near as the picture's edges and the other labels allow."""
    x = max(0, min(box[0], picture.width - width))
    wanted = max(0, box[1] - height)
    in_the_way = [(y1, y2) for x1, y1, x2, y2 in taken if x1 < x + width and x < x2]
    below, above = [y2 + 1 for _, y2 in in_the_way], [y1 - height - 1 for y1, _ in in_the_way]
    free = (
        y
        for y in (wanted, *sorted(below), *sorted(above, reverse=True))
        if 0 <= y <= picture.height - height
        and all(y2 <= y or y + height <= y1 for y1, y2 in in_the_way)
    )
    y = min(free, key=lambda y: abs(y - wanted), default=wanted)
    return x, y, x + width, y + height


def _ink_on(colour: str) -> str:
    return "black" if Image.new("L", (1, 1), colour).tobytes()[0] > 140 else "white"
