"""Write a run's best weights, config and tokenizer as one small folder, with a model card."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("skvg_jax.export", __doc__)
    parser.add_argument("--workdir", required=True, metavar="RUN")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    arguments = parser.parse_args()

    from skvg_jax.experiments.exporting import export
    from skvg_jax.inference.runs import Run

    export(Run(arguments.workdir), arguments.out)
    print(arguments.out)


if __name__ == "__main__":
    run_command(main)
