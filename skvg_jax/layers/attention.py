"""Multi-head attention: equation 1 of the paper."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from skvg_jax.core.platform import platform
from skvg_jax.layers import gpu
from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import Linear, einsum

# Finite, so that a row of pure padding gives a finite result and no NaN gradient.
MASKED = -1e9


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _softmax(scores: Float[Array, "... sources"], dtype: DTypeLike) -> Float[Array, "... sources"]:
    """In float32, but the backward pass keeps only the rounded result."""
    return jax.nn.softmax(scores).astype(dtype)


@_softmax.defjvp
def _softmax_jvp(dtype: DTypeLike, scores: tuple[Array], change: tuple[Array]) -> tuple:
    weights = _softmax(*scores, dtype)
    weighted = weights * change[0]
    return weights, (weighted - weights * weighted.sum(-1, keepdims=True)).astype(dtype)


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
        shared = bias is None or bias.ndim == 2  # by all heads
        if mask is not None:
            padding = jnp.where(mask, 0, MASKED)[..., None, None, :]
            bias = padding if bias is None else bias + padding
        if platform() == "gpu" and shared and rngs is None and gpu.can_fuse_attention(q, k):
            mixed = gpu.fused_attention(q, k, v, bias)
        else:
            q, k, v = (x.swapaxes(-2, -3) for x in (q * q.shape[-1] ** -0.5, k, v))
            scores = einsum("...td,...sd->...ts", q, k).astype(jnp.float32)
            weights = _softmax(scores if bias is None else scores + bias, v.dtype)
            kept = dropout(weights, self.dropout, rngs)
            mixed = einsum("...ts,...sd->...td", kept, v).swapaxes(-2, -3)
        return self.output(mixed.reshape(queries.shape))

    def _split(self, x: Float[Array, "*batch n width"]) -> Float[Array, "*batch n heads depth"]:
        return x.reshape(*x.shape[:-1], self.heads, -1)
