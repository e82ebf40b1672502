"""Run the ten settings behind Table 2, skipping finished ones, and print its 26 rows."""

import logging

from data_pipelines.common.arguments import add_data_arguments
from data_pipelines.common.command import command_parser, run_command
from skvg_jax.core.hosts import hosts, is_first_host
from skvg_jax.experiments.arguments import add_host_arguments, add_table_arguments

SETTINGS = (
    *(("kevili", text) for text in ("q", "qk")),
    *(("levilm", f"zs,{text}") for text in ("q", "qk")),
    *(("levilm", f"{regime},{text}") for regime in ("lp", "ft") for text in ("q", "qk", "qks")),
)

_log = logging.getLogger(__name__)


def main() -> None:
    parser = command_parser("skvg_jax.reproduce", __doc__, overrides=True)
    parser.add_argument(
        "--workdir", metavar="DIR", default="runs/table2", help="holds the ten runs"
    )
    parser.add_argument("--toy", action="store_true", help="use the quickstart's models and scenes")
    add_data_arguments(parser)
    add_table_arguments(parser)
    add_host_arguments(parser)
    arguments, overrides = parser.parse_known_args()

    from data_pipelines.config import apply_data_arguments
    from skvg_jax.config import load_config
    from skvg_jax.core.settings import apply_to_each, refuse_idle, trains

    specs = [f"quickstart:{m},{v}" if arguments.toy else f"{m}:{v}" for m, v in SETTINGS]
    configs = [load_config(spec) for spec in specs]
    zero_shot = [config for config in configs if not trains(config)]
    apply_to_each(configs, overrides)
    for config in zero_shot:
        config.update(epochs=0.0, total_steps=0)
    for config in configs:
        apply_data_arguments(arguments, config.data)
    refuse_idle(overrides, [(config, "train") for config in configs])

    with hosts(arguments):
        from skvg_jax.experiments.train_and_test import plan_experiment, run_experiment
        from skvg_jax.inference.runs import Run
        from skvg_jax.scoring.published import check_is_skvg_test
        from skvg_jax.scoring.tables import format_table
        from skvg_jax.scoring.uncertainty import with_intervals

        runs = [Run(f"{arguments.workdir}/{m}-{v.replace(',', '-')}") for m, v in SETTINGS]
        for run in runs:
            run.check_is_ours()
        # The last row needs the most, and what it lacks should not show only after days.
        for run, config in zip(runs[::-1], configs[::-1], strict=True):
            _, data, _ = plan_experiment(config, run)
        if arguments.published:
            check_is_skvg_test("test", data.split("test").records)
        rows = []
        for run, config in zip(runs, configs, strict=True):
            _log.info("Setting %s", run.folder.name)
            rows += run_experiment(config, run)
        if is_first_host():
            rows = with_intervals(rows) if arguments.intervals else rows
            print(format_table(rows, arguments.format, arguments.published))


if __name__ == "__main__":
    run_command(main)
