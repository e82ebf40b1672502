"""Prepare the data if needed, train, validate, and print the test table. Run again, it resumes."""

import re
from pathlib import Path

from data_pipelines.common.arguments import add_data_arguments
from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError
from skvg_jax.core.hosts import hosts, is_first_host
from skvg_jax.experiments.arguments import add_host_arguments


def main() -> None:
    parser = command_parser("skvg_jax.train", __doc__, overrides=True)
    parser.add_argument(
        "--config",
        metavar="FILE[:VARIANT]",
        help="a file, or a shipped config's name; without it, --workdir resumes with its own",
    )
    parser.add_argument("--workdir", metavar="RUN", help="by default runs/NAME[-VARIANT]")
    parser.add_argument(
        "--dry_run", type=int, metavar="DEVICES", help="only lower the step for this many TPUs"
    )
    add_data_arguments(parser)
    add_host_arguments(parser)
    arguments, overrides = parser.parse_known_args()
    if not (arguments.config or arguments.workdir):
        parser.error("give --config, or the --workdir of a run to resume")

    from data_pipelines.config import apply_data_arguments
    from skvg_jax.config import load_config
    from skvg_jax.core.settings import apply_overrides, refuse_idle
    from skvg_jax.inference.runs import Run

    file, _, variant = (arguments.config or "").partition(":")
    name = "-".join([Path(file).stem, *re.findall(r"\w+", variant)])
    run = Run(arguments.workdir or f"runs/{name}")
    config = load_config(arguments.config) if arguments.config else run.config()
    apply_overrides(config, overrides)
    apply_data_arguments(arguments, config.data)
    refuse_idle(overrides, [(config, "train")])
    if arguments.dry_run is not None:
        if (
            arguments.distributed
            or arguments.coordinator
            or (arguments.config and arguments.workdir)
        ):
            raise UserError("--dry_run runs on one host and writes nothing. Leave out those flags.")
        from skvg_jax.training.dry_run import dry_run

        print(dry_run(config, arguments.dry_run))
        return

    with hosts(arguments):
        from skvg_jax.experiments.train_and_test import run_experiment
        from skvg_jax.scoring.tables import format_table

        rows = run_experiment(config, run)
        if is_first_host():
            print(format_table(rows, "markdown"))


if __name__ == "__main__":
    run_command(main)
