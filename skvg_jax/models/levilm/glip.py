"""GLIP: two backbones, a tower that fuses them, and heads that match regions to tokens."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from skvg_jax.layers.bert import Bert, BertSpec
from skvg_jax.layers.dropout import Rngs
from skvg_jax.layers.dyhead import DyConv
from skvg_jax.layers.fpn import FeaturePyramid
from skvg_jax.layers.fusion import Fusion, ImageFeatures, TextFeatures
from skvg_jax.layers.linear import FeatureMap, Linear, einsum, flatten_levels, split_levels
from skvg_jax.layers.remat import remat, saved
from skvg_jax.layers.swin import Swin
from skvg_jax.layers.transformer import TransformerLayer

LevelShapes = tuple[tuple[int, int], ...]


class Regions(NamedTuple):
    """One region for each position of the pyramid."""

    logits: Float[Array, "*batch positions tokens"]
    deltas: Float[Array, "*batch positions 4"]
    centerness: Float[Array, "*batch positions"]  # a logit


class TowerLayer(nnx.Module):
    def __init__(self, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        text = BertSpec(**{**config.bert, "dropout": config.dropout}).layer
        self.fusion = Fusion(
            config.width,
            text.width,
            config.fusion_width,
            config.fusion_heads,
            1 / config.tower_layers,
            config.dropout,
            rngs=rngs,
        )
        self.text_layer = TransformerLayer(text, rngs=rngs)
        self.dyconv = DyConv(config.width, config.norm_groups, rngs=rngs)

    @remat
    def __call__(
        self,
        image: ImageFeatures,
        text: TextFeatures,
        mask: Bool[Array, "batch tokens"],
        shapes: LevelShapes,
        rngs: Rngs = None,
    ) -> tuple[ImageFeatures, TextFeatures]:
        image, text = self.fusion(saved(image), text, mask, rngs)
        text = self.text_layer(text, mask, rngs=rngs)
        return flatten_levels(self.dyconv(split_levels(image, shapes))), text


class Heads(nnx.Module):
    def __init__(
        self, width: int, text_width: int, levels: int, prior: float, *, rngs: nnx.Rngs
    ) -> None:
        small = nnx.initializers.normal(0.01)
        self.box = Linear(width, 4, rngs=rngs, kernel_init=small)
        self.centerness = Linear(width, 1, rngs=rngs, kernel_init=small)
        self.text_projection = Linear(text_width, width, rngs=rngs)
        self.level_gains = nnx.List(nnx.Param(jnp.ones(1)) for _ in range(levels))
        self.log_temperature = nnx.Param(jnp.zeros(1))
        self.token_bias = nnx.Param(jnp.zeros(text_width))
        self.bias = nnx.Param(jnp.full(1, math.log(prior / (1 - prior)), jnp.float32))

    def __call__(self, image: ImageFeatures, text: TextFeatures, shapes: LevelShapes) -> Regions:
        image, text = image.astype(jnp.float32), text.astype(jnp.float32)
        text *= jax.lax.rsqrt(jnp.square(text).sum(-1, keepdims=True).clip(1e-24))
        tokens = self.text_projection(text / 2) / jnp.exp(self.log_temperature[...])
        priors = (text * self.token_bias[...]).sum(-1) + self.bias[...]
        logits = einsum("bnc,btc->bnt", image, tokens) + priors[:, None]  # equation 3
        gains = [g[...].repeat(h * w) for g, (h, w) in zip(self.level_gains, shapes, strict=True)]
        deltas = jnp.concatenate(gains)[:, None] * self.box(image)
        return Regions(logits, deltas, self.centerness(image)[..., 0])


class Glip(nnx.Module):
    def __init__(self, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        """`config` is an experiment's `model` section."""
        self.swin = Swin(**config.swin, rngs=rngs)
        self.fpn = FeaturePyramid(
            self.swin.widths[1:], config.width, config.levels, config.drop_block, rngs=rngs
        )
        self.bert = Bert(BertSpec(**config.bert), rngs=rngs)
        self.tower = nnx.List(TowerLayer(config, rngs=rngs) for _ in range(config.tower_layers))
        self.heads = Heads(config.width, config.bert.width, config.levels, config.prior, rngs=rngs)

    def pyramid(self, bgr_pixels: FeatureMap, rngs: Rngs = None) -> list[FeatureMap]:
        return self.fpn(self.swin(bgr_pixels, rngs)[1:], rngs)

    def fuse(
        self,
        stacked: TowerLayer,
        image: ImageFeatures,
        text: TextFeatures,
        mask: Bool[Array, "batch tokens"],
        shapes: LevelShapes,
        rngs: Rngs = None,
    ) -> tuple[ImageFeatures, TextFeatures]:
        """Runs the `stacked_tower`."""

        def apply(features: tuple, numbered: tuple[Array, TowerLayer]) -> tuple[tuple, None]:
            number, layer = numbered
            its_rngs = rngs and rngs.fold_in(number)
            return layer(*features, mask, shapes, its_rngs), None

        return jax.lax.scan(apply, (image, text), (jnp.arange(len(self.tower)), stacked))[0]

    def stacked_tower(self) -> TowerLayer:
        """The layers along a leading axis, so that one of them is compiled and not all."""
        return jax.tree.map(lambda *weights: jnp.stack(weights), *self.tower)
