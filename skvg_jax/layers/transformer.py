"""The one Transformer layer: BERT's, DETR's, CLIP's and KeViLI's differ only in settings."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from skvg_jax.layers.attention import Attention
from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import LayerNorm, Linear
from skvg_jax.layers.remat import remat


def gelu(x: Array) -> Array:
    """The exact GELU, in float32."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": gelu,
    "gelu_tanh": lambda x: jax.nn.gelu(x.astype(jnp.float32)).astype(x.dtype),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


@dataclass(frozen=True)
class LayerSpec:
    width: int
    heads: int
    hidden: int
    activation: str = "relu"
    pre_norm: bool = False
    epsilon: float = 1e-5
    dropout: float = 0.0  # on attention weights and on each sub-layer's output
    hidden_dropout: float = 0.0  # inside the feed-forward network


class FeedForward(nnx.Module):
    def __init__(
        self, width: int, hidden: int, activation: str, dropout: float = 0.0, *, rngs: nnx.Rngs
    ) -> None:
        self.up = Linear(width, hidden, rngs=rngs)
        self.down = Linear(hidden, width, rngs=rngs)
        self.activation = activation
        self.dropout = dropout

    def __call__(
        self, x: Float[Array, "... width"], rngs: Rngs = None
    ) -> Float[Array, "... width"]:
        return self.down(dropout(ACTIVATIONS[self.activation](self.up(x)), self.dropout, rngs))


class TransformerLayer(nnx.Module):
    """Self-attention, cross-attention if asked for, and a feed-forward network."""

    def __init__(self, spec: LayerSpec, *, rngs: nnx.Rngs, cross: bool = False) -> None:
        self.spec = spec
        self.attention = Attention(spec.width, spec.heads, spec.dropout, rngs=rngs)
        self.attention_norm = LayerNorm(spec.width, epsilon=spec.epsilon, rngs=rngs)
        if cross:
            self.cross_attention = Attention(spec.width, spec.heads, spec.dropout, rngs=rngs)
            self.cross_norm = LayerNorm(spec.width, epsilon=spec.epsilon, rngs=rngs)
        self.mlp = FeedForward(
            spec.width, spec.hidden, spec.activation, spec.hidden_dropout, rngs=rngs
        )
        self.mlp_norm = LayerNorm(spec.width, epsilon=spec.epsilon, rngs=rngs)

    @property
    def attentions(self) -> list[Attention]:
        return [module for module in vars(self).values() if isinstance(module, Attention)]

    def damp_branches(self, factor: float) -> None:
        """At full strength, a stack of random post-norm layers makes all its tokens alike."""
        for linear in (*(attention.output for attention in self.attentions), self.mlp.down):
            linear.kernel[...] *= factor

    @remat
    def __call__(
        self,
        x: Float[Array, "*batch tokens width"],
        mask: Bool[Array, "*#batch tokens"] | None = None,
        *,
        positions: Float[Array, "*#batch tokens width"] | None = None,
        bias: Float[Array, "*#batch #heads tokens tokens"] | None = None,
        memory: Float[Array, "*batch sources width"] | None = None,
        memory_mask: Bool[Array, "*#batch sources"] | None = None,
        memory_positions: Float[Array, "*#batch sources width"] | None = None,
        keep: int | None = None,
        rngs: Rngs = None,
    ) -> Float[Array, "*batch kept width"]:
        """Positions go into attention's queries and keys but not its values, as in DETR.

        With `keep`, only that many leading tokens are computed; all are still attended to.
        """

        def placed(x: Array, positions: Array | None) -> Array:
            return x if positions is None else x + positions.astype(x.dtype)

        def attend_to_self(x: Array) -> Array:
            keys = placed(x, positions)
            return self.attention(keys[..., :keep, :], keys, x, mask, bias, rngs)

        def attend_to_memory(x: Array) -> Array:
            assert memory is not None
            queries, keys = placed(x, positions), placed(memory, memory_positions)
            return self.cross_attention(queries, keys, memory, memory_mask, rngs=rngs)

        def residual(x: Array, norm: nnx.LayerNorm, sublayer: Callable[[Array], Array]) -> Array:
            change = sublayer(norm(x) if self.spec.pre_norm else x)
            x = x[..., :keep, :] + dropout(change, self.spec.dropout, rngs)
            return x if self.spec.pre_norm else norm(x)

        x = residual(x, self.attention_norm, attend_to_self)
        if memory is not None:
            x = residual(x, self.cross_norm, attend_to_memory)
        return residual(x, self.mlp_norm, lambda x: self.mlp(x, rngs))
