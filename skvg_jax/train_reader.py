"""Trains Cast's reader on marked-up stories, and writes WORKDIR/adapters.safetensors."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("skvg_jax.train_reader", __doc__, overrides=True)
    parser.add_argument(
        "--corpus", type=Path, default=Path("corpus"), metavar="DIR", help="holds train/ and val/"
    )
    parser.add_argument("--workdir", default="runs/reader", metavar="RUN")
    arguments, overrides = parser.parse_known_args()

    from data_pipelines.common.storage import digest
    from data_pipelines.corpus.markup import read_stories
    from skvg_jax.core.platform import cache_compilations
    from skvg_jax.core.settings import apply_overrides
    from skvg_jax.inference.runs import Run
    from skvg_jax.training.reader import ReaderTrainer, reader_config

    config, run = reader_config(), Run(arguments.workdir)
    apply_overrides(config, overrides)
    train, val = (read_stories(arguments.corpus / split) for split in ("train", "val"))
    data_digest = digest([repr(train).encode()])
    run.check_is_ours()
    if run.config_file.exists():
        run.check_continues(config, data_digest)
    cache_compilations()
    trainer = ReaderTrainer(config, train, val)
    with run.lock():
        run.save_config(config, data_digest)
        results = trainer.train(run)
    for name, value in results.items():
        if name.endswith("_accuracy"):
            print(f"{name}: {value:.1f}")


if __name__ == "__main__":
    run_command(main)
