"""LeViLM: which of the prompt's tokens a box should match, and which of them score it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt8
from ml_collections import ConfigDict

from data_pipelines.batching.batch import Batch
from data_pipelines.batching.tokenization import HEAD_ENTITY, NO_ENTITY
from skvg_jax.core.boxes import inclusive_to_xyxy, xyxy_to_inclusive
from skvg_jax.core.platform import compute_dtype, device_bytes, on_cpu
from skvg_jax.layers.dropout import DropoutRngs, Rngs
from skvg_jax.layers.linear import FeatureMap, flatten_levels
from skvg_jax.layers.remat import remat
from skvg_jax.models.levilm import losses
from skvg_jax.models.levilm.detection import detect
from skvg_jax.models.levilm.glip import Glip, LevelShapes, Regions
from skvg_jax.models.network import Candidates, Losses, Network, normalised_pixels

# Queries go through the tower together while their pyramids hold no more values than this.
_VALUES_IN_CACHE = 2**20  # on a CPU
_BYTES_A_VALUE = 600  # of an accelerator's memory, of which training then takes about a third


class _Prompt(NamedTuple):
    mask: Bool[Array, "*batch tokens"]
    entities: Int[Array, "*batch tokens"]
    box: Float[Array, "*batch 4"]
    frame: Float[Array, "*batch 4"]


class LeViLM(Network):
    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        model = config.model
        self.glip, self.dtype = Glip(model, rngs=rngs), compute_dtype(config.precision)
        self.alignment_loss, self.queries_at_once = model.alignment_loss, model.queries_at_once

    def see(
        self,
        images: UInt8[Array, "images height width 3"],
        frames: Float[Array, "images 4"],
        rngs: Rngs = None,
    ) -> list[FeatureMap]:
        bgr = normalised_pixels(images, frames)[..., ::-1]
        return self.glip.pyramid(bgr.astype(self.dtype), rngs)

    def losses(self, features: list[FeatureMap], batch: Batch, rngs: Rngs = None) -> Losses:
        def of_query(regions: Regions, prompt: _Prompt, shapes: LevelShapes) -> Losses:
            # The head entity and all its mentions match the box.
            positives = prompt.entities != NO_ENTITY
            targets = losses.make_targets(prompt.box[None], positives[None], shapes)
            if self.alignment_loss == "focal":
                alignment = losses.focal_loss(regions, targets, prompt.mask)
            else:
                alignment = losses.entity_cross_entropy(regions, targets, prompt.entities)
            return {
                "alignment": alignment,
                "box": losses.box_loss(regions, targets, shapes),
                "centerness": losses.centerness_loss(regions, targets),
            }

        return self._for_each_query(of_query, features, batch, rngs)

    def candidates(self, features: list[FeatureMap], batch: Batch) -> Candidates:
        def of_query(regions: Regions, prompt: _Prompt, shapes: LevelShapes) -> Candidates:
            found = detect(regions, (prompt.entities == HEAD_ENTITY)[None], shapes, prompt.frame)
            token_scores = jax.nn.sigmoid(regions.logits[found.positions[0]])
            return Candidates(inclusive_to_xyxy(found.boxes), found.scores, token_scores)

        return self._for_each_query(of_query, features, batch, None)

    def _for_each_query(
        self, finish: Callable[..., Any], levels: list[FeatureMap], batch: Batch, rngs: Rngs
    ) -> Any:
        """Runs the tower and `finish` on a few queries an image at a time, to bound memory."""
        images, stories, queries = batch.indices.shape
        slots = stories * queries
        image = flatten_levels(levels)
        room = _VALUES_IN_CACHE if on_cpu() else device_bytes() // _BYTES_A_VALUE
        most = self.queries_at_once or max(1, room // image.size)
        at_once = max(n for n in range(1, min(most, slots) + 1) if slots % n == 0)
        image = image.repeat(at_once, 0)
        shapes = tuple((level.shape[1], level.shape[2]) for level in levels)
        text = self.glip.bert(batch.query_ids, batch.query_mask, dtype=self.dtype, rngs=rngs)
        frames = jnp.broadcast_to(batch.frames[:, None, None], batch.boxes.shape)
        boxes, frames = xyxy_to_inclusive(jnp.asarray(batch.boxes)), xyxy_to_inclusive(frames)
        prompts = _Prompt(batch.query_mask, batch.entities, boxes, frames)
        seeds = rngs and rngs.split(slots).reshape(batch.indices.shape)
        tower = self.glip.stacked_tower()

        def run_chunk(chunk: tuple[Array, _Prompt, Array | None]) -> Any:
            text, prompts, seeds = chunk
            its_rngs = None if seeds is None else DropoutRngs(seeds)
            fused = self.glip.fuse(tower, image, text, prompts.mask, shapes, its_rngs)
            return finish_chunk(*fused, prompts)

        @remat
        def finish_chunk(image: Array, text: Array, prompts: _Prompt) -> Any:
            regions = self.glip.heads(image, text, shapes)
            return jax.vmap(lambda *query: finish(*query, shapes))(regions, prompts)

        def into_chunks(x: Array) -> Float[Array, "chunks images*at_once ..."]:
            rest = x.shape[3:]
            chunks = x.reshape(images, -1, at_once, *rest).swapaxes(0, 1)
            return chunks.reshape(-1, images * at_once, *rest)

        def from_chunks(x: Array) -> Float[Array, "images stories queries ..."]:
            rest = x.shape[2:]
            by_image = x.reshape(-1, images, at_once, *rest).swapaxes(0, 1)
            return by_image.reshape(images, stories, queries, *rest)

        chunks = jax.tree.map(into_chunks, (text, prompts, seeds))
        return jax.tree.map(from_chunks, jax.lax.map(run_chunk, chunks))
