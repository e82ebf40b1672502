"""Deformable convolution with no gather or scatter, to compare with the form in use."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from skvg_jax.layers.deformable import Kernel, Outputs, Taps
from skvg_jax.layers.linear import FeatureMap, affine, product


def by_matrix(x: FeatureMap, ys: Taps, xs: Taps, gains: Taps, kernel: Kernel) -> Outputs:
    batch, height, width, channels = x.shape

    def weights(places: Taps, size: int) -> Float[Array, "batch size samples"]:
        return (1 - jnp.abs(places.reshape(batch, 1, -1) - jnp.arange(size)[:, None])).clip(0)

    down, across = weights(ys, height) * gains.reshape(batch, 1, -1), weights(xs, width)
    matrix = (down[:, :, None] * across[:, None]).reshape(batch, height * width, -1)
    samples = product("bns,bnc->bsc", matrix.astype(x.dtype), x.reshape(batch, -1, channels))
    return affine(samples.astype(x.dtype).reshape(batch, -1, len(kernel)), kernel)
