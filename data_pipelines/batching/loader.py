"""Scene batches, made in the background by tf.data."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from data_pipelines.batching.augment import PlacedScene, augmented_view, plain_view
from data_pipelines.batching.batch import Batch, Shape, empty_batch
from data_pipelines.batching.sampling import Sampler
from data_pipelines.batching.tokenization import TextEncoder
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError


def collate(views: Sequence[PlacedScene], shape: Shape, images: int, encoder: TextEncoder) -> Batch:
    batch = empty_batch(shape, images)
    for i, view in enumerate(views):
        left, top, right, bottom = batch.frames[i] = view.frame
        batch.images[i, top:bottom, left:right] = np.asarray(view.picture)
        for s, story in enumerate(view.stories):
            story_ids, encoded = encoder(story)
            batch.story_ids[i, s, : len(story_ids)] = story_ids
            batch.story_mask[i, s, : len(story_ids)] = True
            for q, (query, tokens) in enumerate(zip(story.queries, encoded, strict=True)):
                batch.query_ids[i, s, q, : len(tokens.ids)] = tokens.ids
                batch.query_mask[i, s, q, : len(tokens.ids)] = True
                batch.entities[i, s, q, : len(tokens.ids)] = tokens.entities
                batch.boxes[i, s, q] = query.box
                batch.indices[i, s, q] = query.index
    return batch


class Loader:
    def __init__(
        self,
        split: PreparedSplit,
        encoder: TextEncoder,
        config: ConfigDict,
        batch_size: int,
        seed: int | None = None,
        devices: int = 1,
    ) -> None:
        """With a seed, batches are shuffled and augmented for training."""
        if not any(scene.stories for scene in split.scenes):
            raise UserError(f"No record of the {split.name} split is valid.")
        self.sampler = Sampler(split.scenes, encoder, config, batch_size, seed, devices)
        self._split, self._encoder, self._config = split, encoder, config

    def batch(self, step: int, share: range) -> Batch:
        """Those rows of a step's batch that one host needs. Rows past its end are padding."""
        shape, rows = self.sampler.batch(step)
        views, seeds = [], []
        for place, (number, scene) in enumerate(rows[share.start : share.stop], share.start):
            image = Image.open(io.BytesIO(self._split.jpeg(number)))
            rng = np.random.default_rng([self.sampler.seed or 0, 2, step, place])
            seeds.append(rng.integers(2**32))
            if self.sampler.seed is not None and self._config.augment.enabled:
                views.append(augmented_view(scene, image, shape.canvas, self._config, rng))
            else:
                views.append(plain_view(scene, image, self._config))
        batch = collate(views, shape, len(share), self._encoder)
        batch.seeds[: len(seeds)] = seeds
        return batch

    @contextlib.contextmanager
    def batches(self, steps: range, share: range, cores: float = 1) -> Iterator[Iterator[Batch]]:
        """`cores` is the share of the host's that may make batches."""
        import tensorflow as tf  # noqa: PLC0415 (answering one photo needs none)

        for accelerator in ("GPU", "TPU"):
            tf.config.set_visible_devices([], accelerator)
        # Opens the dataset here: importing TFDS in a worker would break other threads' imports.
        self._split.image(0)
        dtypes = [array.dtype for array in empty_batch(self.sampler.shapes[0], 0)]

        # Pictures go through Pillow, as they do in `predict` and did for the pretrained models.
        @tf.autograph.experimental.do_not_convert
        def load(step: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(tf.numpy_function(lambda n: self.batch(int(n), share), [step], dtypes))

        wanted = tf.Variable(True)
        iterator = (
            tf.data.Dataset.range(steps.start, steps.stop)
            .take_while(tf.autograph.experimental.do_not_convert(lambda _: wanted.read_value()))
            .map(
                load,
                min(max(1, int(cores * (os.process_cpu_count() or 1))), 16),
                deterministic=True,
            )
            .prefetch(2)
            .as_numpy_iterator()
        )
        try:
            yield map(Batch._make, iterator)
        finally:
            # Destroying an iterator while its workers wait for the GIL deadlocks, so run it dry.
            wanted.assign(False)
            while True:
                with contextlib.suppress(tf.errors.OpError):
                    if next(iterator, None) is None:
                        break
