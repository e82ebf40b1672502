"""A prepared dataset's splits: their records, scenes and stored images."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from etils import epath
from PIL.Image import Image

from data_pipelines.dataset.links import with_analyses
from data_pipelines.errors import UserError, listing
from data_pipelines.records.annotations import Record, split_name
from data_pipelines.records.images import decode_jpeg
from data_pipelines.records.scenes import NO_BOX, Query, Scene

_log = logging.getLogger(__name__)


@dataclass
class PreparedSplit:
    name: str
    records: list[Record]  # all of them, skipped ones too
    scenes: list[Scene]
    folder: epath.Path
    parses: tuple[epath.Path, list[Scene]] | None = None  # a file, and the scenes that it is of

    def image(self, scene: int) -> Image:
        return decode_jpeg(self.jpeg(scene))

    def __iter__(self) -> Iterator[tuple[Scene, Image]]:
        """Each scene that has a query, with its stories' analyses if any, and its image."""
        scenes = enumerate(self.analysed_scenes())
        return ((scene, self.image(number)) for number, scene in scenes if scene.stories)

    @property
    def asked(self) -> int:
        """How many scenes have a query."""
        return sum(bool(scene.stories) for scene in self.scenes)

    def with_queries(self, change: Callable[[Query], Query | None]) -> "PreparedSplit":
        """Emptied scenes stay, since a scene's place finds its image."""
        return replace(self, scenes=[scene.with_queries(change) for scene in self.scenes])

    def without_absent(self) -> "PreparedSplit":
        """For networks that learn from a box, and figures that draw one."""
        return self.with_queries(lambda query: None if self.records[query.index].absent else query)

    @cached_property
    def blind(self) -> "PreparedSplit":
        """As a method gets it: with no true box and no level."""
        hidden: Any = {"box": NO_BOX, "numbers": None, "level": None, "absent": False}
        records = [replace(record, best_guess=None, **hidden) for record in self.records]
        return replace(self.with_queries(lambda query: replace(query, box=NO_BOX)), records=records)

    def analysed_scenes(self) -> Iterable[Scene]:
        return with_analyses(self.scenes, *self.parses) if self.parses else self.scenes

    @cached_property
    def jpeg(self) -> Callable[[int], bytes]:
        from data_pipelines.dataset.builder import jpeg_reader  # noqa: PLC0415 (TFDS)

        return jpeg_reader(self.folder, self.name)


@dataclass
class PreparedDataset:
    splits: dict[str, PreparedSplit]
    folder: epath.Path
    digest: str  # of the content, wherever it is kept
    pixels: Mapping[str, str]  # a digest of each image's pixels

    def split(self, name: str) -> PreparedSplit:
        if split_name(name) not in self.splits:
            raise UserError(f"The data has no {name} split; it has {', '.join(self.splits)}.")
        return self.splits[split_name(name)]

    def copies(self, split: str, others: Iterable[str]) -> dict[str, tuple[str, str]]:
        """For each of a split's images that the others have too: which has it, and by what name."""
        found = {
            self.pixels[scene.image_name]: (other, scene.image_name)
            for other in others
            for scene in self.splits[other].scenes
        }
        names = (scene.image_name for scene in self.split(split).scenes)
        return {name: found[self.pixels[name]] for name in names if self.pixels[name] in found}

    def for_fitting(self, names: Sequence[str], keep_leaked: bool) -> list[PreparedSplit]:
        """These splits, without the images that are also in any other."""
        held_out, kept = [name for name in self.splits if name not in names], []
        for split in map(self.split, names):
            leaked = {} if keep_leaked else self.copies(split.name, held_out)
            scenes = [replace(s, stories=()) if s.image_name in leaked else s for s in split.scenes]
            kept.append(replace(split, scenes=scenes))
            if not leaked:
                continue
            message = listing(
                f"Images of {split.name} left out, as they are also held out: {len(leaked)}",
                [f"{name} = {copy} in {other}" for name, (other, copy) in leaked.items()],
                "To use them all the same, pass --config.data.keep_leaked=True.",
            )
            if len(leaked) == len(scenes):
                raise UserError(f"No image is left to train on. {message}")
            _log.warning(message)
        return kept
