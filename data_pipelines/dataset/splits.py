"""A prepared dataset's splits: their records, scenes and stored images."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from etils import epath
from PIL.Image import Image

from data_pipelines.dataset.links import with_analyses
from data_pipelines.errors import UserError
from data_pipelines.records.annotations import Record, split_name
from data_pipelines.records.images import decode_jpeg
from data_pipelines.records.scenes import Scene


@dataclass
class PreparedSplit:
    name: str
    records: list[Record]  # all of them, skipped ones too
    scenes: list[Scene]
    folder: epath.Path
    parses: epath.Path | None = None

    def image(self, scene: int) -> Image:
        return decode_jpeg(self.jpeg(scene))

    def __iter__(self) -> Iterator[tuple[Scene, Image]]:
        """Each scene, with its stories' analyses if there are any, and its image."""
        return ((scene, self.image(number)) for number, scene in enumerate(self.analysed_scenes()))

    def analysed_scenes(self) -> Iterable[Scene]:
        return with_analyses(self.scenes, self.parses) if self.parses else self.scenes

    @cached_property
    def jpeg(self) -> Callable[[int], bytes]:
        from data_pipelines.dataset.builder import jpeg_reader  # noqa: PLC0415 (TFDS)

        return jpeg_reader(self.folder, self.name)


@dataclass
class PreparedDataset:
    splits: dict[str, PreparedSplit]
    folder: epath.Path
    digest: str  # of the content, wherever it is kept

    def split(self, name: str) -> PreparedSplit:
        if split_name(name) not in self.splits:
            raise UserError(f"The data has no {name} split; it has {', '.join(self.splits)}.")
        return self.splits[split_name(name)]
