"""GLIP's two-way attention between image positions and text tokens."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from skvg_jax.layers.attention import MASKED
from skvg_jax.layers.dropout import Rngs, dropout
from skvg_jax.layers.linear import LayerNorm, Linear, einsum
from skvg_jax.layers.remat import saved

ImageFeatures = Float[Array, "batch positions image_width"]
TextFeatures = Float[Array, "batch tokens text_width"]
Scores = Float[Array, "batch heads tokens positions"]


class Fusion(nnx.Module):
    """The image's three wide projections are never applied to the image.

    Matrix products associate, so each is applied on the text's side instead, which is two
    hundred times shorter. Axes: b batch, n position, t token, h head, m head and token,
    d depth, c image channel.
    """

    def __init__(
        self,
        image_width: int,
        text_width: int,
        width: int,
        heads: int,
        gate: float,
        dropout: float,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.image_norm = LayerNorm(image_width, rngs=rngs)
        self.text_norm = LayerNorm(text_width, rngs=rngs)
        self.image_key = Linear(image_width, width, rngs=rngs)
        self.text_key = Linear(text_width, width, rngs=rngs)
        self.image_value = Linear(image_width, width, rngs=rngs)
        self.text_value = Linear(text_width, width, rngs=rngs)
        self.image_output = Linear(width, image_width, rngs=rngs)
        self.text_output = Linear(width, text_width, rngs=rngs)
        self.image_gate = nnx.Param(jnp.full(image_width, gate, jnp.float32))
        self.text_gate = nnx.Param(jnp.full(text_width, gate, jnp.float32))
        self.heads, self.dropout = heads, dropout

    def __call__(
        self,
        image: ImageFeatures,
        text: TextFeatures,
        mask: Bool[Array, "batch tokens"],
        rngs: Rngs = None,
    ) -> tuple[ImageFeatures, TextFeatures]:
        image, text = self.image_norm(image), self.text_norm(text)  # residuals start from these
        scores, offsets = self._scores(image, text)
        padding = jnp.where(mask, 0, MASKED)[:, None]
        to_image = self._read_text(scores + (offsets + padding)[..., None], text, rngs)
        to_text = self._read_image(scores, image, rngs)
        return (
            saved((image + to_image).astype(image.dtype)),
            (text + self.text_gate[...] * to_text).astype(text.dtype),
        )

    def _scores(
        self, image: ImageFeatures, text: TextFeatures
    ) -> tuple[Scores, Float[Array, "batch heads tokens"]]:
        """The image keys' bias comes apart: a softmax over positions does not depend on it."""
        keys = self._split(self.text_key(text))
        keys *= keys.shape[-1] ** -0.5
        kernel, bias = self._split_weights(self.image_key)
        probes = einsum("bthd,chd->bhtc", keys, kernel)
        scores = einsum("bmc,bnc->bmn", _stack_heads(probes), image).astype(jnp.float32)
        return scores.reshape(*probes.shape[:3], -1), (keys * bias).sum(-1).mT

    def _read_text(self, scores: Scores, text: TextFeatures, rngs: Rngs) -> ImageFeatures:
        """Already gated, since that too is cheaper on the text's side."""
        weights = dropout(jax.nn.softmax(scores, -2), self.dropout, rngs).astype(text.dtype)
        kernel, gate = self._split(self.image_output.kernel[...].T), self.image_gate[...]
        values = gate * einsum("bthd,chd->bhtc", self._split(self.text_value(text)), kernel)
        read = einsum("bmn,bmc->bnc", _stack_heads(weights), _stack_heads(values))
        return read + gate * _bias(self.image_output)

    def _read_image(self, scores: Scores, image: ImageFeatures, rngs: Rngs) -> TextFeatures:
        """The softmax is divided once the values are mixed, when there is far less to divide."""
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        kept = dropout(weights, self.dropout, rngs)
        sums = einsum("bmn,bnc->bmc", _stack_heads(kept.astype(image.dtype)), image)
        sums, kept_totals, totals = map(saved, (sums, kept.sum(-1), weights.sum(-1)))
        pooled = (sums.reshape(*totals.shape, -1) / totals[..., None]).astype(image.dtype)
        shares = (kept_totals / totals).mT  # not one, under dropout
        kernel, bias = self._split_weights(self.image_value)
        values = einsum("bhtc,chd->bthd", pooled, kernel) + shares[..., None] * bias
        return self.text_output(values.reshape(*values.shape[:2], -1).astype(image.dtype))

    def _split(self, x: Float[Array, "... width"]) -> Float[Array, "... heads depth"]:
        return x.reshape(*x.shape[:-1], self.heads, -1)

    def _split_weights(self, linear: nnx.Linear) -> tuple[Array, Array]:
        return self._split(linear.kernel[...]), self._split(_bias(linear))


def _bias(linear: nnx.Linear) -> Float[Array, " outputs"]:
    assert linear.bias is not None
    return linear.bias[...]


def _stack_heads(x: Float[Array, "batch heads tokens n"]) -> Float[Array, "batch heads*tokens n"]:
    return x.reshape(len(x), -1, x.shape[-1])
