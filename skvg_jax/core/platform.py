"""The platform being compiled for, its precision, and JAX's compilation cache."""

import jax
import jax.numpy as jnp

from data_pipelines.common.storage import cache_errors_explained, cache_folder

# `with target_platform("tpu"):` traces for devices that are not the default ones.
target_platform = jax.make_user_context(None)


def on_cpu() -> bool:
    return (target_platform.value or jax.default_backend()) == "cpu"


def compute_dtype(precision: str) -> jnp.dtype:
    if precision == "auto":
        precision = "float32" if on_cpu() else "bfloat16"
    return jnp.dtype(precision)


def cache_compilations() -> None:
    if jax.process_count() > 1:
        # Only process 0 writes the cache, and a host that loads a program can deadlock with one
        # that compiles it. Accelerators may be given a shared cache; CPU processes cannot share.
        if jax.default_backend() == "cpu":
            jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.values["jax_compilation_cache_dir"]:
        with cache_errors_explained(folder := cache_folder() / "compiled"):
            folder.mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
