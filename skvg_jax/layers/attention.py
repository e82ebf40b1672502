"""Multi-head attention: equation 1 of the paper."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import Linear, einsum

# Finite, so that a row of pure padding gives a finite result and no NaN gradient.
MASKED = -1e9


def undivided_softmax(scores: Float[Array, "..."], axis: int) -> tuple[Array, Array]:
    """Its numerators and denominators. Once values are mixed, there is far less to divide."""
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis, keepdims=True)))
    return weights, weights.sum(axis)


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0, *, rngs: nnx.Rngs) -> None:
        self.query = Linear(width, width, rngs=rngs)
        self.key = Linear(width, width, rngs=rngs)
        self.value = Linear(width, width, rngs=rngs)
        self.output = Linear(width, width, rngs=rngs)
        self.heads = heads
        self.dropout = dropout

    def __call__(
        self,
        queries: Float[Array, "*batch targets width"],
        keys: Float[Array, "*batch sources width"],
        values: Float[Array, "*batch sources width"],
        mask: Bool[Array, "*#batch sources"] | None = None,
        bias: Float[Array, "*#batch #heads targets sources"] | None = None,
        rngs: Rngs = None,
    ) -> Float[Array, "*batch targets width"]:
        """`mask` is true for the sources that may be attended to."""
        q = self._split(self.query(queries))
        k = self._split(self.key(keys))
        v = self._split(self.value(values))
        scores = einsum("...td,...sd->...ts", q * q.shape[-1] ** -0.5, k).astype(jnp.float32)
        if bias is not None:
            scores += bias
        if mask is not None:
            scores += jnp.where(mask, 0, MASKED)[..., None, None, :]
        weights, totals = undivided_softmax(scores, -1)
        kept = dropout(weights, self.dropout, rngs).astype(v.dtype)
        mixed = (einsum("...ts,...sd->...td", kept, v) / totals[..., None]).astype(v.dtype)
        return self.output(mixed.swapaxes(-2, -3).reshape(queries.shape))

    def _split(self, x: Float[Array, "*batch n width"]) -> Float[Array, "*batch heads n depth"]:
        return x.reshape(*x.shape[:-1], self.heads, -1).swapaxes(-2, -3)
