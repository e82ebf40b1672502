"""KeViLI (section 4.1): embed the story in the image's features, then regress the query's box."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8
from ml_collections import ConfigDict

from data_pipelines.batching.batch import Batch
from data_pipelines.errors import UserError
from skvg_jax.core.boxes import cxcywh_to_xyxy, giou_xyxy, xyxy_to_cxcywh
from skvg_jax.core.parameters import Parameters
from skvg_jax.core.platform import compute_dtype
from skvg_jax.layers.bert import Bert, BertSpec
from skvg_jax.layers.detr import DetrEncoder, sinusoids
from skvg_jax.layers.dropout import Rngs
from skvg_jax.layers.linear import FeatureMap, Linear
from skvg_jax.layers.transformer import LayerSpec, TransformerLayer
from skvg_jax.models.network import Candidates, Losses, Network, covered_cells, normalised_pixels
from skvg_jax.weights.bert import check_sizes, load_bert
from skvg_jax.weights.detr import load_detr_encoder
from skvg_jax.weights.strict import load_part


class Patches(NamedTuple):
    features: Float[Array, "images patches width"]
    mask: Bool[Array, "images patches"]


class KeViLI(Network):
    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        model, width = config.model, config.model.width
        self.dtype, reads_story = compute_dtype(config.precision), config.data.text != "q"
        layer = LayerSpec(
            width, model.heads, model.hidden, dropout=model.dropout, hidden_dropout=model.dropout
        )
        self.smooth_l1_beta, self.giou_weight = model.smooth_l1_beta, model.giou_weight
        if reads_story and model.knowledge_layers < 1:
            raise UserError("With no knowledge layer the story is never read. Use the variant q.")

        self.detr = DetrEncoder(
            model.resnet_width, model.resnet_depths, layer, model.encoder_layers, rngs=rngs
        )
        self.bert = Bert(BertSpec(**model.bert), rngs=rngs)
        self.image_projection = Linear(width, width, rngs=rngs)
        self.place_projection = Linear(width, width, rngs=rngs)
        self.text_projection = Linear(model.bert.width, width, rngs=rngs)
        self.knowledge = nnx.List(
            TransformerLayer(layer, cross=True, rngs=rngs)
            for _ in range(model.knowledge_layers if reads_story else 0)
        )
        self.reg_token = nnx.Param(nnx.initializers.normal(0.02)(rngs.params(), (1, width)))
        self.interaction = nnx.List(
            TransformerLayer(layer, rngs=rngs) for _ in range(model.interaction_layers)
        )
        self.box_hidden = Linear(width, width, rngs=rngs)
        self.box_output = Linear(width, 4, rngs=rngs, kernel_init=nnx.initializers.normal(0.01))
        for new_layer in (*self.knowledge, *self.interaction):
            new_layer.damp_branches(0.2)

    def see(
        self,
        images: UInt8[Array, "images height width 3"],
        frames: Float[Array, "images 4"],
        rngs: Rngs = None,
    ) -> Patches:
        mask = covered_cells(frames, images.shape[1:3], self.detr.resnet.stride)
        features = self.encode_patches(normalised_pixels(images, frames), mask, rngs)
        places = _canvas_places(mask.shape[1], mask.shape[2], features.shape[-1]).astype(self.dtype)
        return Patches(features + self.place_projection(places), mask.reshape(len(mask), -1))

    def encode_patches(
        self, pixels: FeatureMap, mask: Bool[Array, "images rows columns"], rngs: Rngs
    ) -> Float[Array, "images patches width"]:
        return self.image_projection(self.detr(pixels.astype(self.dtype), mask, rngs))

    def encode_texts(
        self, batch: Batch, rngs: Rngs
    ) -> tuple[
        Float[Array, "images stories story_tokens width"],
        Float[Array, "images stories queries query_tokens width"],
    ]:
        *rows, queries, query_tokens = batch.query_ids.shape
        lengths = [batch.story_ids.shape[-1], *[query_tokens] * queries]
        ids = jnp.concatenate([batch.story_ids, batch.query_ids.reshape(*rows, -1)], -1)
        mask = jnp.concatenate([batch.story_mask, batch.query_mask.reshape(*rows, -1)], -1)
        x = self.text_projection(self.bert.packed(ids, mask, lengths, dtype=self.dtype, rngs=rngs))
        story, query = jnp.split(x, lengths[:1], -2)
        return story, query.reshape(*batch.query_ids.shape, -1)

    def embed_knowledge(
        self,
        image: Patches,
        story: Float[Array, "images stories tokens width"],
        story_mask: Bool[Array, "images stories tokens"],
        rngs: Rngs,
    ) -> Float[Array, "images stories patches width"]:
        x = image.features[:, None].repeat(story.shape[1], 1)
        for layer in self.knowledge:
            x = layer(x, image.mask[:, None], memory=story, memory_mask=story_mask, rngs=rngs)
        return x

    def regress(
        self, image: Patches, batch: Batch, rngs: Rngs
    ) -> Float[Array, "images stories queries 4"]:
        """Centres and sizes, as fractions of the canvas's longer side."""
        story, query = self.encode_texts(batch, rngs)
        patches = self.embed_knowledge(image, story, batch.story_mask, rngs)[:, :, None]
        slots = batch.indices.shape
        spare = -(1 + query.shape[-2] + patches.shape[-2]) % 8  # matrix units take eight at a time
        padding = jnp.zeros((spare, query.shape[-1]), self.dtype)
        parts = (self.reg_token[...].astype(self.dtype), query, patches, padding)
        masks = (
            jnp.ones(1, bool),
            batch.query_mask,
            image.mask[:, None, None],
            jnp.zeros(spare, bool),
        )
        x = jnp.concatenate([jnp.broadcast_to(part, slots + part.shape[-2:]) for part in parts], -2)
        mask = jnp.concatenate(
            [jnp.broadcast_to(part, slots + part.shape[-1:]) for part in masks], -1
        )
        reg = self.interact(x, mask, query, rngs).astype(jnp.float32)
        return jax.nn.sigmoid(self.box_output(jax.nn.relu(self.box_hidden(reg))))

    def interact(
        self,
        x: Float[Array, "... tokens width"],
        mask: Bool[Array, "... tokens"],
        query: Float[Array, "... query_tokens width"],
        rngs: Rngs,
    ) -> Float[Array, "... width"]:
        """[REG]'s output. `x` is [REG], then `query`, then the patches."""
        *layers, last = self.interaction
        for layer in layers:
            x = layer(x, mask, rngs=rngs)
        return last(x, mask, keep=1, rngs=rngs)[..., 0, :]

    def losses(self, image: Patches, batch: Batch, rngs: Rngs = None) -> Losses:
        """Equation 2."""
        predicted = self.regress(image, batch, rngs)
        target = jnp.asarray(batch.boxes) / max(batch.images.shape[1:3])
        beta = self.smooth_l1_beta
        smooth_l1 = optax.huber_loss(predicted, xyxy_to_cxcywh(target), delta=beta) / beta
        giou = giou_xyxy(cxcywh_to_xyxy(predicted), target)
        return {"smooth_l1": smooth_l1.sum(-1), "giou": self.giou_weight * (1 - giou)}

    def candidates(self, image: Patches, batch: Batch) -> Candidates:
        boxes = cxcywh_to_xyxy(self.regress(image, batch, None)) * max(batch.images.shape[1:3])
        return Candidates(boxes[..., None, :], jnp.ones((*boxes.shape[:-1], 1)))


def _canvas_places(rows: int, columns: int, width: int) -> Float[Array, "rows*columns width"]:
    """Where each patch is in the boxes' own coordinates, which DETR's features do not say."""
    centres = (jnp.indices((rows, columns)).reshape(2, -1).T + 0.5) / max(rows, columns)
    return sinusoids(8 * jnp.pi * centres, width // 2, 30).reshape(-1, width)


build = KeViLI


def pretrained(config: ConfigDict, wanted: Mapping[str, Any]) -> Parameters:
    check_sizes(config.model.bert, config.pretrained.bert)
    detr = load_part("detr/", load_detr_encoder, wanted, config.pretrained.detr)
    return detr | load_part("bert/", load_bert, wanted, config.pretrained.bert)
