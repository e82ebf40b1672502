"""BERT, without its pooler."""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from skvg_jax.layers.mode import EVALUATION, Mode
from skvg_jax.layers.norms import LayerNorm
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

    @property
    def layer(self) -> LayerSpec:
        return LayerSpec(
            self.width, self.heads, self.hidden, "gelu", epsilon=self.epsilon, dropout=self.dropout
        )


class Bert(nnx.Module):
    def __init__(self, spec: BertSpec, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        normal = nnx.initializers.normal(0.1)
        self.words = nnx.Param(normal(rngs.params(), (spec.vocabulary, spec.width)))
        self.positions = nnx.Param(normal(rngs.params(), (spec.positions, spec.width)))
        self.token_types = nnx.Param(jnp.zeros((spec.token_types, spec.width)))
        self.norm = LayerNorm(spec.width, spec.epsilon)
        self.layers = nnx.List(TransformerLayer(spec.layer, rngs=rngs) for _ in range(spec.depth))

    def __call__(
        self,
        ids: Int[Array, "*batch tokens"],
        mask: Bool[Array, "*batch tokens"],
        type_ids: Int[Array, "*batch tokens"] | int = 0,
        *,
        dtype: DTypeLike = jnp.float32,
        mode: Mode = EVALUATION,
    ) -> Float[Array, "*batch tokens width"]:
        positions = self.positions[...][self.spec.first_position :][: ids.shape[-1]]
        x = self.words[...][ids] + self.token_types[...][type_ids] + positions
        x = mode.dropout(self.norm(x), self.spec.dropout).astype(dtype)
        for layer in self.layers:
            x = mode.run(layer, x, mask, mode=mode)
        return x
