"""Refuses annotations whose numbers show another convention than the one they are read in."""

import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np

from data_pipelines.errors import UserError
from data_pipelines.records.box_formats import ANNOTATION_FORMATS, Boxes, Sizes
from data_pipelines.records.scenes import Box
from data_pipelines.records.source import Source

MOST_IMAGES_MEASURED = 100

_log = logging.getLogger(__name__)
_MEANINGS = {
    "corner": "x and y are the top-left corner",
    "xyxy": "the four numbers are two corners",
    "fraction": "they are fractions of the image",
    "percent": "they are percent of the image",
    "1000": "they are on a scale of 0 to 1000",
}


def check_annotation_format(
    boxes: Sequence[tuple[str, Box]], source: Source, stated: str | None
) -> None:
    """`boxes` has each record's image and numbers. A stated format need only be possible."""
    if not boxes or (stated and ANNOTATION_FORMATS[stated].whole):
        return
    numbers = np.array([box for _, box in boxes])
    sizes = np.full((len(boxes), 2), np.inf)
    if not stated:
        sizes = sampled_sizes(source.sizes, [image for image, _ in boxes])
    if likely := _likelier_formats(numbers, sizes, stated):
        meaning = " and ".join(_MEANINGS[word] for word in likely[0].split("_") if word != "centre")
        others = "".join(f", or {name}" for name in likely[1:2])
        confirm = "" if "fraction" in likely[0] else " If they really are as in SK-VG, say centre."
        raise UserError(
            f"The boxes of {source.name} only make sense if {meaning}, but in SK-VG's layout x "
            f"and y are the centre, in pixels. Pass --box_format {likely[0]}{others}.{confirm}"
        )
    if not stated and _misfits("corner", numbers, sizes) <= 0.05:
        _say_once_that_centres_are_assumed(source.name)


@functools.cache
def _say_once_that_centres_are_assumed(dataset: str) -> None:
    _log.info(
        "Reading x and y as each box's centre, as in SK-VG. If those of %s are top-left corners, "
        "which their numbers do not rule out, pass --box_format corner.",
        dataset,
    )


def sampled_sizes(sizes_of: Callable[[Sequence[str]], Sizes], images: Sequence[str]) -> Sizes:
    """Infinite for most images of a large dataset, since opening them all would take seconds."""
    names = list(dict.fromkeys(images))
    names = names[:: -(-len(names) // MOST_IMAGES_MEASURED) or 1]
    known = dict(zip(names, sizes_of(names).tolist(), strict=True))
    return np.reshape([known.get(image, (np.inf, np.inf)) for image in images], (-1, 2))


def _likelier_formats(numbers: Boxes, sizes: Sizes, stated: str | None) -> list[str]:
    """The likeliest first."""

    def fitting(*names: str) -> list[str]:
        misfits = {name: _misfits(name, numbers, sizes) for name in names}
        return sorted((name for name in names if misfits[name] <= 0.05), key=misfits.__getitem__)

    def in_unit(unit: str) -> list[str]:
        return fitting(*(name + unit for name in ([stated] if stated else ("centre", "corner"))))

    if np.median(numbers.max(1)) < 1.1:
        return in_unit("_fraction") or [f"{stated or 'centre'}_fraction"]
    if stated:
        return []
    # Centres in pixels are whole or half numbers, so even one box with other decimals says much.
    for unit, least in (("_percent", 0.25 if (numbers * 2 % 1).any() else 1e-3), ("_1000", 1e-3)):
        if (found := in_unit(unit)) and ANNOTATION_FORMATS[found[0]].crowds(numbers, sizes) < least:
            return found
    if len(np.unique(numbers, axis=0)) >= 12 and (numbers[:, 2:] > numbers[:, :2]).all():
        return fitting("xyxy")
    if fitting("centre"):
        return []
    # In a few records, some boxes that leave their images are faults, and no sign of a scale.
    scaled = len(numbers) >= 10 or _misfits("centre", numbers, sizes) == 1
    return fitting("corner") or ((in_unit("_percent") or in_unit("_1000")) if scaled else [])


def _misfits(name: str, numbers: Boxes, sizes: Sizes) -> float:
    """The share of boxes that leave their image: among all, or among those that were measured."""
    leaves = ~ANNOTATION_FORMATS[name].fits(numbers, sizes) & (numbers[:, 2:] > 0).all(1)
    groups = (group for group in (leaves, leaves[np.isfinite(sizes[:, 0])]) if len(group))
    return max(group.mean() if group.sum() > (len(group) > 3) else 0.0 for group in groups)
