"""Milliseconds for each form of GLIP's deformable convolution, on each level of its pyramid."""

import timeit
from functools import partial

from data_pipelines.command import command_parser, run_command

_STRIDES = (8, 16, 32, 64, 128)
_MOST_CELLS_FOR_MATRIX = 4032  # the matrix grows with their square


def main() -> None:
    parser = command_parser("benchmarks.deformable", __doc__)
    parser.add_argument("--precision", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--canvas", type=int, nargs=2, default=(768, 1344), metavar=("H", "W"))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--channels", type=int, default=256)
    arguments = parser.parse_args()

    import jax
    import numpy as np

    from benchmarks.interpolation_matrix import by_matrix
    from skvg_jax.layers import deformable

    forms: dict[str, deformable.Form | None] = {
        "the default": None,
        "gather a tap at a time": partial(deformable.by_gather, turns=9),
        "gather all taps": deformable.by_gather,
        "interpolation matrix": by_matrix,
    }
    normal, channels = np.random.default_rng(0).normal, arguments.channels

    def milliseconds(form: deformable.Form | None, level: tuple[int, int]) -> str:
        if form is by_matrix and level[0] * level[1] > _MOST_CELLS_FOR_MATRIX:
            return "-"
        maps = [(arguments.batch, *level, depth) for depth in (channels, 18, 9)]
        shapes = (*maps, (3, 3, channels, channels), (channels,))
        x, *others = jax.device_put([normal(size=shape).astype(np.float32) for shape in shapes])
        inputs = x.astype(arguments.precision), *others
        forward = partial(deformable.deformable_convolution, form=form)

        def both_ways(*inputs: jax.Array) -> tuple[jax.Array, ...]:
            y, backward = jax.vjp(forward, *inputs)
            return backward(y)

        def fastest(function: jax.stages.Wrapped) -> float:
            return min(timeit.repeat(lambda: jax.block_until_ready(function(*inputs)), number=1))

        return " / ".join(f"{1000 * fastest(jax.jit(f)):.1f}" for f in (forward, both_ways))

    print(f"| forward / with backward | {' | '.join(forms)} |\n|---{'|--:' * len(forms)}|")
    height, width = arguments.canvas
    for level in dict.fromkeys((-(-height // s), -(-width // s)) for s in _STRIDES):
        cells = (milliseconds(form, level) for form in forms.values())
        print(f"| {level[0]}x{level[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_command(main)
