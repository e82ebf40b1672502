"""What differs between a training pass and an evaluation pass: noise and rematerialisation."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, UInt32

T = TypeVar("T")

_GOLDEN_RATIO = 0x9E3779B9
_KEPT = "kept"


class Mode:
    """Passed down a model. Without seeds there is no noise.

    Noise is a hash of the image's own seed, the call site and the position. It therefore does
    not depend on how a batch is sharded or accumulated, and it fuses into the operation that
    consumes it, which JAX's generators do not on a CPU.
    """

    def __init__(self, seeds: UInt32[Array, " images"] | None = None, remat: bool = False) -> None:
        self.seeds = seeds
        self.remat = remat
        self._sites = 0

    def fork(self, index: Array | int) -> "Mode":
        """Independent noise for one turn of a scanned loop."""
        if self.seeds is None:
            return self
        return Mode(_mix(self._next_seeds(self.seeds) + jnp.uint32(index)), self.remat)

    def bernoulli(self, probability: float, shape: tuple[int, ...]) -> Bool[Array, "..."]:
        """`shape[0]` is the number of images, or a multiple of it with images outermost."""
        assert self.seeds is not None
        seeds = self._next_seeds(self.seeds)
        rows = _mix(seeds[:, None] + jnp.arange(shape[0] // len(seeds), dtype=jnp.uint32))
        places = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32).reshape(shape[1:])
        bits = _mix(rows.reshape(-1, *[1] * places.ndim) + places * jnp.uint32(_GOLDEN_RATIO))
        return bits < jnp.uint32(probability * (2**32 - 1))

    def dropout(
        self, x: Float[Array, "..."], rate: float, shape: tuple[int, ...] | None = None
    ) -> Float[Array, "..."]:
        """Axes of length one in `shape` share their draw."""
        if self.seeds is None or rate == 0:
            return x
        return jnp.where(self.bernoulli(rate, shape or x.shape), 0, x * (1 / (1 - rate)))

    def run(self, block: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Calls a block, most of which the backward pass computes again if `remat` is on."""
        if not self.remat:
            return block(*args, **kwargs)
        policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
        return jax.checkpoint(lambda: block(*args, **kwargs), policy=policy)()

    def _next_seeds(self, seeds: UInt32[Array, " images"]) -> UInt32[Array, " images"]:
        self._sites += 1
        return _mix(seeds ^ jnp.uint32(self._sites * _GOLDEN_RATIO % 2**32))


EVALUATION = Mode()


def worth_keeping(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Marks a small but costly result, which `remat` stores."""
    return _kept_as_bits(x) if x.dtype == jnp.bfloat16 else checkpoint_name(x, _KEPT)


@jax.custom_jvp
def _kept_as_bits(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """On a CPU, XLA copies a loop's whole store of bfloat16 values to float32 to slice it."""
    return x


@_kept_as_bits.defjvp
def _keep_bits(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return checkpoint_name(primals[0].view(jnp.uint16), _KEPT).view(jnp.bfloat16), tangents[0]


def _mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
