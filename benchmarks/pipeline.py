"""The input pipeline alone, on a dataset's training split: its speed, shapes and padding."""

import time
from collections import Counter

from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("benchmarks.pipeline", __doc__)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--config", default="kevili", metavar="FILE[:VARIANT]")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()

    from data_pipelines.batching.loader import Loader
    from data_pipelines.dataset.cache import prepare
    from skvg_jax.config import load_config
    from skvg_jax.inference.loading import text_encoder

    config = load_config(arguments.config, [f"--config.data.source={arguments.data}"])
    split = prepare(config.data).split("train")
    encoder = text_encoder(config, None, split.scenes)
    loader = Loader(split, encoder, config.data, config.batch_size, config.seed)
    used: Counter[str] = Counter()
    room: Counter[str] = Counter()
    with loader.batches(range(1 + arguments.steps), range(loader.sampler.layout.images)) as batches:
        next(batches)
        start = time.perf_counter()
        for batch in batches:
            asked, real_images = batch.indices >= 0, (batch.indices >= 0).any((1, 2))
            for name, mask in (
                ("query slots", asked),
                ("story tokens", batch.story_mask[asked.any(2)]),
                ("query tokens", batch.query_mask[asked]),
            ):
                used[name] += int(mask.sum())
                room[name] += mask.size
            frames = batch.frames[real_images]
            used["pixels"] += int((frames[:, 2:] - frames[:, :2]).prod(1).sum())
            room["pixels"] += batch.images[real_images].size // 3
        seconds = time.perf_counter() - start

    print(f"queries a second: {used['query slots'] / seconds:.0f}")
    print(f"shapes to compile: {len(loader.sampler.shapes)}")
    for name in +room:
        print(f"padding in {name}: {1 - used[name] / room[name]:.0%}")


if __name__ == "__main__":
    run_command(main)
