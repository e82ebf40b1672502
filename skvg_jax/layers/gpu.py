"""Faster forms of a few operations for NVIDIA's GPUs. No other platform uses this module."""

import re

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def can_fuse_attention(queries: Array, keys: Array) -> bool:
    """cuDNN's limits, for the backward pass too. It needs an Ampere GPU or a later one."""
    capability = re.match(r"\d+", getattr(jax.local_devices()[0], "compute_capability", ""))
    targets, sources, depth = queries.shape[-3], keys.shape[-3], keys.shape[-1]
    fits = targets % 2 == sources % 2 == depth % 8 == 0 and depth <= 128
    return fits and queries.dtype == jnp.bfloat16 and bool(capability and int(capability[0]) >= 8)


def fused_attention(
    queries: Float[Array, "*batch targets heads depth"],
    keys: Float[Array, "*batch sources heads depth"],
    values: Float[Array, "*batch sources heads depth"],
    bias: Float[Array, "*#batch 1 #targets sources"] | None,
) -> Float[Array, "*batch targets heads depth"]:
    *batch, targets, _, _ = queries.shape
    if bias is not None:
        # Rounding errors of a larger mask could overflow the exponent in a row of pure padding.
        whole = jnp.broadcast_to(bias.clip(min=-3e4), (*batch, 1, targets, keys.shape[-3]))
        bias = whole.reshape(-1, 1, *whole.shape[-2:]).astype(queries.dtype)
    q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (queries, keys, values))
    mixed = jax.nn.dot_product_attention(q, k, v, bias, implementation="cudnn")
    return mixed.reshape(queries.shape)


def spread(
    cells: Float[Array, "batch cells channels"],
    corners: Int[Array, "4 batch samples"],
    weights: Float[Array, "4 batch samples"],
    samples: Float[Array, "batch samples channels"],
) -> Float[Array, "batch cells channels"]:
    """Adds each sample to its four cells. In the cells' order, few additions need to be atomic."""
    batch, count, channels = cells.shape
    targets = (corners + count * jnp.arange(batch)[:, None]).ravel()
    targets, order = jax.lax.sort_key_val(targets, jnp.arange(targets.size))
    # Or each share would be looked up again for every channel.
    shares = jax.lax.optimization_barrier(weights.ravel().at[order].get(mode="promise_in_bounds"))
    sources = samples.reshape(-1, channels)
    terms = sources.at[order % len(sources)].get(mode="promise_in_bounds") * shares[:, None]
    places = cells.reshape(-1, channels).at[targets]
    return places.add(terms, indices_are_sorted=True, mode="promise_in_bounds").reshape(cells.shape)
