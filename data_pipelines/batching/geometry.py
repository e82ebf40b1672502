"""A picture's size and canvas, both a function of the original's size alone."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from data_pipelines.errors import UserError

Size = tuple[int, int]  # width, height
Canvas = tuple[int, int]  # height, width


def resized(size: Sequence[float], sides: Sequence[int]) -> Size:
    """GLIP's rule: the short side becomes `sides[0]`, unless the long one would pass `sides[1]`."""
    short, long = sorted(size)
    new_short = sides[0]
    if new_short * long / short > sides[1]:
        new_short = max(1, round(sides[1] * short / long))
    new_long = min(int(new_short * long / short), sides[1])
    return (new_long, new_short) if size[0] >= size[1] else (new_short, new_long)


def canvas_for(size: Size, config: ConfigDict) -> Canvas:
    width, height = resized(size, config.sides)
    fitting = [(h, w) for h, w in config.canvases if h >= height and w >= width]
    if not fitting:
        raise UserError(
            f"No canvas in data.canvases holds a picture {height} high and {width} wide. "
            "Change data.canvases and data.sides together."
        )
    return min(fitting, key=lambda canvas: canvas[0] * canvas[1])
