"""A network as a `Method`: batches in, answers in the original's pixels out."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict
from PIL.Image import Image

from data_pipelines.batching.augment import PlacedScene, plain_view
from data_pipelines.batching.batch import Batch, Shape
from data_pipelines.batching.geometry import canvas_for, resized
from data_pipelines.batching.loader import Loader, collate
from data_pipelines.batching.overlong import within_limits
from data_pipelines.batching.sampling import padded_lengths
from data_pipelines.batching.tokenization import FIRST_MENTION, HEAD_ENTITY, TextEncoder
from data_pipelines.common.progress import track
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.records.scenes import Query, Scene, Story
from skvg_jax.core import sharding
from skvg_jax.core.parameters import Parameters, parameters_of, with_parameters
from skvg_jax.core.platform import compiler_options, compute_dtype, cores_for_input, on_cpu
from skvg_jax.method import Answer, Clue, Method
from skvg_jax.models.network import Candidates, Network

_QUERIES_ON_A_CPU, _PIXELS_AT_ONCE = 10, 2**23


class _EncodedImage(NamedTuple):
    size: tuple[int, int]
    view: PlacedScene
    features: Any


def for_inference(parameters: Parameters, dtype: np.dtype) -> Parameters:
    """Rounds the large matrices once, as each product would otherwise do on every call."""
    return {
        name: p.astype(dtype) if name.endswith("kernel") and p.ndim == 2 and p.size >= 2**19 else p
        for name, p in parameters.items()
    }


def compile_stages(network: Network, mesh: Mesh) -> tuple[Any, Any]:
    """The work done once an image, and the work done on its texts."""
    specs = sharding.specs_of(sharding.sharded_shapes(parameters_of(network), mesh))

    def model(parameters: Parameters) -> Network:
        return with_parameters(network, sharding.gathered_on_use(parameters, specs))

    # Features get an axis for the devices, as they need not have one for the images.
    def encode_image(parameters: Parameters, images: jax.Array, frames: jax.Array) -> Any:
        return jax.tree.map(lambda x: jnp.expand_dims(x, 0), model(parameters).see(images, frames))

    def propose(parameters: Parameters, features: Any, batch: Batch) -> tuple[Candidates, Any]:
        features = jax.tree.map(lambda x: x[0], features)
        return model(parameters).candidates(features, batch), batch.entities

    def compiled(stage: Any, **options: Any) -> Any:
        inputs = specs, sharding.BY_IMAGE, sharding.BY_IMAGE
        stage = sharding.on_each_device(stage, mesh, inputs, sharding.BY_IMAGE)
        return jax.jit(stage, compiler_options=compiler_options(training=False), **options)

    # Every host gets every result, so all of them reach the same table and best checkpoint.
    return compiled(encode_image), compiled(propose, out_shardings=sharding.replicated(mesh))


def images_at_once(config: ConfigDict) -> int:
    """Enough to keep an accelerator busy. `config` is an experiment's `data` section."""
    return min(max(1, _PIXELS_AT_ONCE // max(map(math.prod, config.canvases))), 32)


class NetworkMethod(Method):
    box_format = "xyxy"

    def __init__(
        self, network: Network, config: ConfigDict, encoder: TextEncoder, mesh: Mesh
    ) -> None:
        self._data, self._encoder, self._mesh = config.data, encoder, mesh
        self._dtype, self._batch_size = compute_dtype(config.precision), config.eval_batch_size
        self._parameters: Parameters = {}
        self._loaders: dict[int, tuple[PreparedSplit, Loader | None]] = {}
        self._encode_image, self._propose = compile_stages(network, mesh)

    def using(self, parameters: Parameters) -> Self:
        self._parameters = for_inference(parameters, self._dtype)
        return self

    def see(self, image: Image, size: tuple[int, int]) -> _EncodedImage:
        view = plain_view(Scene("", size, ()), image, self._data)
        batch = collate([view], Shape(canvas_for(size, self._data), 0, 0, 0, 0), 1, self._encoder)
        features = self._encode_image(self._parameters, batch.images, batch.frames)
        return _EncodedImage(size, view, features)

    def answer(self, encoded: _EncodedImage, story: Story) -> list[Answer]:
        canvas, most = canvas_for(encoded.size, self._data), self._data.queries_per_story
        answers = []
        for start in range(0, len(story.queries), most):
            part = Story(story.text, story.queries[start : start + most])
            shape = Shape(canvas, 1, len(part.queries), *padded_lengths([part], self._encoder))
            view = PlacedScene(encoded.view.picture, encoded.view.frame, (part,))
            batch = collate([view], shape, 1, self._encoder)
            results = self._propose(self._parameters, encoded.features, batch)
            answers += [a for _, a in self._answers(results, [Scene("", encoded.size, (part,))])]
        return answers

    def length_problem(self, story: str, query: str) -> str | None:
        return self._encoder.length_problem(story, query)

    def answer_split(self, split: PreparedSplit) -> Iterator[tuple[int, Answer]]:
        loader = self._loader(split)
        if not loader:
            return
        steps = range(loader.sampler.steps_per_epoch)
        images = -(-loader.sampler.layout.images // self._mesh.size) * self._mesh.size
        running: list[tuple[Any, list[Scene]]] = []
        with loader.batches(steps, sharding.host_share(images), cores_for_input()) as batches:
            for step, share in enumerate(track(batches, f"Answering {split.name}", len(steps))):
                batch = sharding.assemble(share, self._mesh)
                features = self._encode_image(self._parameters, batch.images, batch.frames)
                scenes = [row.scene for row in loader.sampler.batch(step)[1]]
                running.append((self._propose(self._parameters, features, batch), scenes))
                # Reading results one batch late keeps the devices busy.
                while len(running) > (step < steps[-1]):
                    yield from self._answers(*running.pop(0))

    def _loader(self, split: PreparedSplit) -> Loader | None:
        """None if every record is skipped."""
        if id(split) not in self._loaders:
            [valid] = within_limits([split], self._encoder, self._data.skip_invalid)
            loader = None
            if valid.asked:
                batch_size = self._queries_a_device(valid) * self._mesh.size
                loader = Loader(valid, self._encoder, self._data, batch_size)
            self._loaders[id(split)] = split, loader  # holding the split keeps its id its own
        return self._loaders[id(split)][1]

    def _queries_a_device(self, split: PreparedSplit) -> int:
        if self._batch_size or on_cpu():
            return self._batch_size or _QUERIES_ON_A_CPU
        a_scene = sum(1 for scene in split.scenes for _ in scene.queries()) / split.asked
        slots = self._data.stories_per_scene * self._data.queries_per_story
        return round(images_at_once(self._data) * min(a_scene, slots))

    def _answers(self, results: Any, scenes: Sequence[Scene]) -> Iterator[tuple[int, Answer]]:
        (boxes, scores, token_scores), entities = jax.device_get(results)
        for i, scene in enumerate(scenes):
            extent = np.tile(scene.size, 2)
            to_original = extent / np.tile(resized(scene.size, self._data.sides), 2)
            for s, story in enumerate(scene.stories):
                for q, query in enumerate(story.queries):
                    slot = i, s, q
                    found = scores[slot] > 0
                    clues: tuple[Clue, ...] = ()
                    if token_scores is not None and found.any():
                        clues = _mention_clues(story, query, token_scores[slot], entities[slot])
                    original = (boxes[slot][found] * to_original).clip(0, extent)
                    yield query.index, Answer(original, scores[slot][found], clues)


def _mention_clues(
    story: Story, query: Query, token_scores: np.ndarray, entities: np.ndarray
) -> tuple[Clue, ...]:
    head = query.text[slice(*query.head)] if query.head else query.text
    phrases = {HEAD_ENTITY: (f"“{head}” in the query", None)} | {
        number: (f"“{story.text[slice(*span)]}” in the story", span)
        for number, span in enumerate(query.mentions, FIRST_MENTION)
    }
    return tuple(
        Clue(text, span, float(token_scores[entities == number].mean()))
        for number, (text, span) in phrases.items()
        if (entities == number).any()
    )
