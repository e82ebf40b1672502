"""Rematerialisation: blocks that the backward pass computes again, to save memory."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

from skvg_jax.core.platform import on_cpu
from skvg_jax.layers import cpu

# `with rematerialise(True):` turns it on for whatever is traced inside.
rematerialise = jax.make_user_context(False)


def saved(x: jax.Array) -> jax.Array:
    """Marks a small but costly result, which is stored all the same."""
    return (cpu.checkpoint_name if on_cpu() else checkpoint_name)(x, "saved")


def remat(block: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(block)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not rematerialise.value:
            return block(*args, **kwargs)
        policy = jax.checkpoint_policies.save_only_these_names("saved")
        with rematerialise(False):  # or a block inside this one would run three times
            return jax.checkpoint(lambda: block(*args, **kwargs), policy=policy)()

    return call
