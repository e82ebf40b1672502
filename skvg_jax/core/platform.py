"""The platform being compiled for, its precision, and JAX's compilation cache."""

from typing import Any

import jax
import jax.numpy as jnp

from data_pipelines.common.storage import cache_errors_explained, cache_folder

# `with target_platform("tpu"):` traces for devices that are not the default ones.
target_platform = jax.make_user_context(None)


def platform() -> str:
    return target_platform.value or jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def compiler_options(training: bool) -> dict[str, Any]:
    if platform() == "gpu":
        # Trying Triton's matrix products against cuBLAS's is most of the compilation, for no gain.
        return {"xla_gpu_enable_triton_gemm": False}
    if on_cpu() and training:
        # The default order starts every recomputation early, which undoes much of `remat`.
        return {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    return {}


def cores_for_input() -> float:
    """The share of the host's cores that the model leaves free."""
    return 0.5 if on_cpu() else 1


def device_bytes() -> int:
    """An accelerator's memory, or that of a small one if the target is not attached."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 16 * 2**30)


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
