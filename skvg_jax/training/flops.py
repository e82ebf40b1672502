"""The arithmetic that a step does, and the most that the devices could do."""

import math
import re
import timeit
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from skvg_jax.layers.linear import einsum

# Dense bfloat16 TFLOP/s of one JAX device, by a pattern of its whole `device_kind`.
_PEAKS = {
    "TPU v2": 22.5,  # before v4, a device is one of a chip's two cores
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5( lite|e)": 197,
    "TPU v5p?": 459,
    "TPU v6( lite|e)": 918,
    "NVIDIA A100.*": 312,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H[12]00 NVL": 835,
    "NVIDIA (H100 80GB HBM3|H200|GH200.*)": 989,
    "NVIDIA B200": 2250,
    "NVIDIA L4": 121,
    "NVIDIA L40S": 362,
}


def count_flops(jaxpr: core.Jaxpr) -> int:
    """Matrix products and convolutions only, with a multiply-add as two."""
    total = 0
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        shapes: list[Any] = [
            getattr(v.aval, "shape", ()) for v in (*equation.invars, *equation.outvars)
        ]
        if name == "dot_general":
            left, _, result = shapes
            (contracted, _), _ = parameters["dimension_numbers"]
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in contracted)
        elif name == "conv_general_dilated":
            _, kernel, result = shapes
            taps = math.prod(kernel) // kernel[parameters["dimension_numbers"].rhs_spec[0]]
            total += 2 * math.prod(result) * taps // math.prod(parameters["lhs_dilation"])
        elif fused := re.match("dot_product_attention_(fwd|bwd)", name):
            queries, (_, sources, _, _), *_ = shapes
            total += {"fwd": 4, "bwd": 8}[fused[1]] * math.prod(queries) * sources
        elif name == "shard_map":
            total += count_flops(parameters["jaxpr"]) * parameters["mesh"].size
        else:
            inner = sum(map(count_flops, core.jaxprs_in_params(parameters)))
            total += inner * (parameters["length"] if name == "scan" else 1)
    return total


def peak_flops(dtype: jnp.dtype) -> float:
    """Of all devices: from the makers' figures, or else the rate of a large matrix product."""
    kind = jax.local_devices()[0].device_kind
    for name, peak in _PEAKS.items():
        if re.fullmatch(name, kind):
            return peak * 1e12 * jax.device_count()
    on_cpu = jax.default_backend() == "cpu"
    size = 1024 if on_cpu else 8192
    square = jax.jit(lambda x: einsum("ij,jk->ik", x, x))
    x = jnp.ones((size, size), dtype)
    seconds = min(timeit.repeat(lambda: square(x).block_until_ready(), number=1, repeat=5))
    return 2 * size**3 / seconds * (jax.process_count() if on_cpu else jax.device_count())
