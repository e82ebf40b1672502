"""Batches read from JPEG files: by our loader, and a query at a time for PyTorch's."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.workload import QUERY_TOKENS, STORY_TOKENS, Work
from data_pipelines.batching.augment import augmented_view
from data_pipelines.batching.batch import Batch
from data_pipelines.batching.loader import Loader, collate
from data_pipelines.batching.tokenization import TextEncoder, load_tokenizer
from data_pipelines.common.storage import build_once, cache_folder
from data_pipelines.dataset.cache import prepare
from data_pipelines.importers.writer import entry, write_annotations
from data_pipelines.records.scenes import Story
from skvg_jax.config import load_config

_WIDTH, _HEIGHT = 1920, 1080


class Epoch:
    """A dataset of `work.queries` queries. Its items are single queries, read from the files."""

    def __init__(self, work: Work) -> None:
        self._work, self._config = work, load_config(work.model).data
        self._folder = cache_folder() / "generated" / f"stills-{work.queries}"
        with build_once(self._folder) as needed:
            if needed:
                self._write(work.queries // 10)
        self._config.source = str(self._folder)
        self._split = prepare(self._config).split("train")
        self._encoder = TextEncoder(load_tokenizer("words", self._split.scenes), self._config)
        self._loader = Loader(self._split, self._encoder, self._config, 10 * work.images, seed=0)
        self._items = [
            replace(scene, stories=(Story(story.text, (query,)),))
            for scene in self._split.scenes
            for story in scene.stories
            for query in story.queries
        ]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Batch:
        scene, shape, rng = self._items[index], self._work.shape, np.random.default_rng(index)
        with Image.open(str(self._folder / scene.image_name)) as image:
            view = augmented_view(scene, image, shape.canvas, self._config, rng)
        return collate([view], shape, 1, self._encoder)

    def our_batches(self, cores: float) -> Iterator[Batch]:
        steps, images = range(self._work.steps), range(self._work.images)
        with self._loader.batches(steps, images, cores) as batches:
            yield from batches

    def _write(self, images: int) -> None:
        """A real photo, tiled, compresses as a still does."""
        photo = np.asarray(Image.open(Path(__file__).parents[1] / "docs/grace_hopper.jpg"))
        tiled = np.pad(photo, [(0, _HEIGHT), (0, _WIDTH), (0, 0)], "wrap")[:_HEIGHT, :_WIDTH]
        rng, entries = random.Random(0), []

        def text(tokens: int) -> str:
            return " ".join(f"word{rng.randrange(1000)}" for _ in range(tokens))

        (self._folder / "images").mkdir()
        for number in range(images):
            name, box = f"{number}.jpg", (600, 200, 1100, 950)
            still = Image.fromarray(np.roll(tiled, number, 1))
            still.save(str(self._folder / "images" / name), quality=90)
            for story in text(STORY_TOKENS), text(STORY_TOKENS):
                entries += [entry(name, text(QUERY_TOKENS), box, knowledge=story) for _ in range(5)]
        write_annotations(Path(self._folder), {"train": entries})
