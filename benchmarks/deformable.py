"""Milliseconds for GLIP's deformable convolution, on each level of its pyramid."""

import timeit
from typing import Any

from data_pipelines.common.command import command_parser, run_command

_STRIDES = (8, 16, 32, 64, 128)


def main() -> None:
    parser = command_parser("benchmarks.deformable", __doc__)
    parser.add_argument("--precision", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--canvas", type=int, nargs=2, default=(768, 1344), metavar=("H", "W"))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--channels", type=int, default=256)
    arguments = parser.parse_args()

    import jax
    import numpy as np

    from skvg_jax.layers.deformable import deformable_convolution

    def forward(x: jax.Array, offsets: jax.Array, gains: jax.Array, *weights: Any) -> jax.Array:
        return deformable_convolution([x], [offsets], [gains], *weights)[0]

    def both_ways(*inputs: jax.Array) -> tuple[jax.Array, ...]:
        y, backward = jax.vjp(forward, *inputs)
        return backward(y)

    def milliseconds(function: jax.stages.Wrapped) -> float:
        return 1000 * min(timeit.repeat(lambda: jax.block_until_ready(function(*inputs)), number=1))

    normal, channels = np.random.default_rng(0).normal, arguments.channels
    height, width = arguments.canvas
    for level in dict.fromkeys((-(-height // s), -(-width // s)) for s in _STRIDES):
        maps = [(arguments.batch, *level, depth) for depth in (channels, 18, 9)]
        shapes = (*maps, (3, 3, channels, channels), (channels,))
        x, *others = jax.device_put([normal(size=shape).astype(np.float32) for shape in shapes])
        inputs = x.astype(arguments.precision), *others
        one, both = (milliseconds(jax.jit(function)) for function in (forward, both_ways))
        print(f"{level[0]}x{level[1]}: {one:.1f} ms, {both:.1f} with the backward pass", flush=True)


if __name__ == "__main__":
    run_command(main)
