"""BERT, without its pooler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from skvg_jax.layers.attention import MASKED
from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import LayerNorm
from skvg_jax.layers.transformer import LayerSpec, TransformerLayer


@dataclass(frozen=True)
class BertSpec:
    vocabulary: int
    width: int
    depth: int
    heads: int
    hidden: int
    positions: int = 512
    token_types: int = 2
    first_position: int = 0  # RoBERTa counts from 2
    epsilon: float = 1e-12
    dropout: float = 0.1

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> "BertSpec":
        return cls(
            vocabulary=config["vocab_size"],
            width=config["hidden_size"],
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            positions=config["max_position_embeddings"],
            token_types=config["type_vocab_size"],
            first_position=config["pad_token_id"] + 1 if config["model_type"] == "roberta" else 0,
            epsilon=config["layer_norm_eps"],
        )

    @property
    def layer(self) -> LayerSpec:
        return LayerSpec(
            self.width, self.heads, self.hidden, "gelu", epsilon=self.epsilon, dropout=self.dropout
        )


class Bert(nnx.Module):
    def __init__(self, spec: BertSpec, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        embed = partial(nnx.Embed, features=spec.width, rngs=rngs)
        self.words = embed(spec.vocabulary, embedding_init=nnx.initializers.normal(0.1))
        self.positions = embed(spec.positions, embedding_init=nnx.initializers.normal(0.1))
        self.token_types = embed(spec.token_types, embedding_init=nnx.initializers.zeros)
        self.norm = LayerNorm(spec.width, epsilon=spec.epsilon, rngs=rngs)
        self.layers = nnx.List(TransformerLayer(spec.layer, rngs=rngs) for _ in range(spec.depth))

    def __call__(
        self,
        ids: Int[Array, "*batch tokens"],
        mask: Bool[Array, "*batch tokens"],
        *,
        dtype: DTypeLike = jnp.float32,
        rngs: Rngs = None,
    ) -> Float[Array, "*batch tokens width"]:
        x = self.embed(ids, jnp.arange(ids.shape[-1]), rngs).astype(dtype)
        for layer in self.layers:
            x = layer(x, mask, rngs=rngs)
        return x

    def packed(
        self,
        ids: Int[Array, "*batch tokens"],
        mask: Bool[Array, "*batch tokens"],
        lengths: Sequence[int],
        *,
        dtype: DTypeLike = jnp.float32,
        rngs: Rngs = None,
    ) -> Float[Array, "*batch tokens width"]:
        """Texts of these lengths, end to end in one pass, each read as if it were alone."""
        text = np.repeat(np.arange(len(lengths)), lengths)
        apart = jnp.where(text[:, None] == text, 0, MASKED)
        x = self.embed(ids, jnp.asarray(np.concat([*map(np.arange, lengths)])), rngs).astype(dtype)
        for layer in self.layers:
            x = layer(x, mask, bias=apart, rngs=rngs)
        return x

    def embed(
        self,
        ids: Int[Array, "*batch tokens"],
        positions: Int[Array, "*#batch tokens"],
        rngs: Rngs = None,
    ) -> Float[Array, "*batch tokens width"]:
        x = self.words(ids) + self.token_types(jnp.zeros(1, int))
        x += self.positions(self.spec.first_position + positions)
        return dropout(self.norm(x), self.spec.dropout, rngs)
