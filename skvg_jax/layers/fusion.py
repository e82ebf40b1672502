"""GLIP's two-way attention between image positions and text tokens."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from skvg_jax.layers.attention import MASKED, undivided_softmax
from skvg_jax.layers.linear import Linear, product
from skvg_jax.layers.mode import EVALUATION, Mode
from skvg_jax.layers.norms import LayerNorm

ImageFeatures = Float[Array, "batch positions image_width"]
TextFeatures = Float[Array, "batch tokens text_width"]
Scores = Float[Array, "batch positions heads*tokens"]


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
        self.image_norm, self.text_norm = LayerNorm(image_width), LayerNorm(text_width)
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
        mode: Mode = EVALUATION,
    ) -> tuple[ImageFeatures, TextFeatures]:
        image, text = self.image_norm(image), self.text_norm(text)  # residuals start from these
        scores = self._scores(image, text)
        to_image = self._read_text(scores, text, mask, mode)
        to_text = self._read_image(scores, image, mode)
        return (
            (image + self.image_gate[...] * to_image).astype(image.dtype),
            (text + self.text_gate[...] * to_text).astype(text.dtype),
        )

    def _scores(self, image: ImageFeatures, text: TextFeatures) -> Scores:
        keys = self._split(self.text_key(text))
        keys *= keys.shape[-1] ** -0.5
        kernel, bias = self._split_weights(self.image_key)
        probes = product("bthd,chd->bhtc", keys, kernel).reshape(len(text), -1, len(kernel))
        offsets = _merge((keys * bias).sum(-1).swapaxes(1, 2))
        return product("bnc,bmc->bnm", image, probes) + offsets[:, None]

    def _read_text(
        self, scores: Scores, text: TextFeatures, mask: Bool[Array, "batch tokens"], mode: Mode
    ) -> ImageFeatures:
        padding = jnp.tile(jnp.where(mask, 0, MASKED), self.heads)
        weights = jax.nn.softmax(self._split(scores + padding[:, None]))
        weights = mode.dropout(_merge(weights), self.dropout).astype(text.dtype)
        kernel = self._split(self.image_output.kernel[...].T)
        values = product("bthd,chd->bhtc", self._split(self.text_value(text)), kernel)
        read = product("bnm,bmc->bnc", weights, values.reshape(len(text), -1, len(kernel)))
        return read + _bias(self.image_output)

    def _read_image(self, scores: Scores, image: ImageFeatures, mode: Mode) -> TextFeatures:
        weights, totals = undivided_softmax(scores, 1)
        kept = mode.dropout(weights, self.dropout)
        pooled = product("bnm,bnc->bmc", kept.astype(image.dtype), image) / totals[..., None]
        pooled = pooled.reshape(len(image), self.heads, -1, image.shape[-1]).astype(image.dtype)
        shares = self._split(kept.sum(1) / totals).swapaxes(1, 2)  # not one, under dropout
        kernel, bias = self._split_weights(self.image_value)
        values = product("bhtc,chd->bthd", pooled, kernel) + shares[..., None] * bias
        return self.text_output(_merge(values).astype(image.dtype))

    def _split(self, x: Float[Array, "... width"]) -> Float[Array, "... heads depth"]:
        return x.reshape(*x.shape[:-1], self.heads, -1)

    def _split_weights(self, linear: Linear) -> tuple[Array, Array]:
        return self._split(linear.kernel[...]), self._split(_bias(linear))


def _bias(linear: Linear) -> Float[Array, " outputs"]:
    assert linear.bias is not None
    return linear.bias[...]


def _merge(x: Float[Array, "... heads n"]) -> Float[Array, "... heads*n"]:
    return x.reshape(*x.shape[:-2], -1)
