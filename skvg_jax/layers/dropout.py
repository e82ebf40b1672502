"""Dropout that does not depend on how a batch is sharded, padded or accumulated."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

_GOLDEN_RATIO = 0x9E3779B9


class DropoutRngs:
    """A stream of random masks, like `nnx.Rngs` but with one seed an image.

    A mask is a hash of its image's seed, the number of the draw and the position. Unlike JAX's
    generators, that fuses into the operation that consumes it.
    """

    def __init__(self, seeds: UInt32[Array, " images"]) -> None:
        self._seeds, self._count = seeds, 0

    def fold_in(self, index: Array | int) -> "DropoutRngs":
        """An independent stream for one iteration of a scan."""
        return DropoutRngs(_mix(self._next_seeds() + jnp.uint32(index)))

    def split(self, count: int) -> UInt32[Array, "images count"]:
        """Seeds for that many independent streams of each image."""
        return _mix(self._next_seeds()[:, None] + jnp.arange(count, dtype=jnp.uint32))

    def bernoulli(self, probability: float, shape: tuple[int, ...]) -> Bool[Array, "..."]:
        """`shape[0]` is the number of images, or a multiple of it with images outermost."""
        rows = self.split(shape[0] // len(self._seeds))
        places = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32).reshape(shape[1:])
        bits = _mix(rows.reshape(-1, *[1] * places.ndim) + places * jnp.uint32(_GOLDEN_RATIO))
        return bits < jnp.uint32(probability * (2**32 - 1))

    def _next_seeds(self) -> UInt32[Array, " images"]:
        self._count += 1
        return _mix(self._seeds ^ jnp.uint32(self._count * _GOLDEN_RATIO % 2**32))


Rngs = DropoutRngs | None  # without them, a pass is deterministic


def dropout(
    x: Float[Array, "..."], rate: float, rngs: Rngs, shape: tuple[int, ...] | None = None
) -> Float[Array, "..."]:
    """Axes of length one in `shape` share their draw."""
    if rngs is None or rate == 0:
        return x
    return jnp.where(rngs.bernoulli(rate, shape or x.shape), 0, x * (1 / (1 - rate)))


def _mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
