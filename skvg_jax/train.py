"""Prepare the data if needed, train, validate, and print the test table. Run again, it resumes."""

import re
from pathlib import Path

from data_pipelines.arguments import add_data_arguments, apply_data_arguments
from data_pipelines.command import command_parser, run_command
from skvg_jax.runtime import add_host_arguments, hosts, is_first_host


def main() -> None:
    parser = command_parser("skvg_jax.train", __doc__, overrides=True)
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE[:VARIANT]",
        help="a file, or a shipped config's name",
    )
    parser.add_argument("--workdir", metavar="RUN", help="by default runs/NAME[-VARIANT]")
    parser.add_argument(
        "--dry_run",
        type=int,
        metavar="DEVICES",
        help="only lower the step for this many TPU devices",
    )
    add_data_arguments(parser)
    add_host_arguments(parser)
    arguments, overrides = parser.parse_known_args()

    from skvg_jax.config import load_config

    config = load_config(arguments.config, overrides)
    apply_data_arguments(arguments, config.data)
    if arguments.dry_run is not None:
        from skvg_jax.training.dry_run import dry_run

        print(dry_run(config, arguments.dry_run))
        return

    with hosts(arguments):
        from skvg_jax.experiment import run_experiment
        from skvg_jax.runs import Run
        from skvg_jax.scoring.tables import format_table

        file, _, variant = arguments.config.partition(":")
        name = "-".join([Path(file).stem, *re.findall(r"\w+", variant)])
        rows = run_experiment(config, Run(arguments.workdir or f"runs/{name}"))
        if is_first_host():
            print(format_table(rows, "markdown"))


if __name__ == "__main__":
    run_command(main)
