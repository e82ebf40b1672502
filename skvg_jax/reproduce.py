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
    parser.add_argument("--workdir", metavar="DIR", help="by default runs/table2 or runs/relations")
    small = parser.add_mutually_exclusive_group()
    small.add_argument("--toy", action="store_true", help="use the quickstart's models and scenes")
    small.add_argument(
        "--relations", action="store_true", help="ablate Q, K and S on configs/relations.py"
    )
    parser.add_argument("--seeds", type=int, default=1, help="runs of each setting, to average")
    add_data_arguments(parser)
    add_table_arguments(parser)
    add_host_arguments(parser)
    arguments, overrides = parser.parse_known_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")

    from data_pipelines.config import apply_data_arguments
    from skvg_jax.config import load_config
    from skvg_jax.core.settings import apply_to_each, refuse_idle, trains

    recipe = "relations" if arguments.relations else "quickstart" if arguments.toy else ""
    folder = arguments.workdir or f"runs/{'relations' if arguments.relations else 'table2'}"
    settings = [
        (method, variant, seed)
        for method, variant in SETTINGS
        if not (arguments.relations and variant.startswith(("zs", "lp")))
        for seed in range(1 if variant.startswith("zs") else arguments.seeds)
    ]
    configs = [load_config(f"{recipe}:{m},{v}" if recipe else f"{m}:{v}") for m, v, _ in settings]
    zero_shot = [config for config in configs if not trains(config)]
    apply_to_each(configs, overrides)
    for config in zero_shot:
        config.update(epochs=0.0, total_steps=0)
    for config, (_, _, seed) in zip(configs, settings, strict=True):
        config.seed += seed
        apply_data_arguments(arguments, config.data)
    refuse_idle(overrides, [(config, "train") for config in configs])

    with hosts(arguments):
        from skvg_jax.experiments.train_and_test import plan_experiment, run_experiment
        from skvg_jax.inference.runs import Run
        from skvg_jax.scoring.published import check_is_skvg_test
        from skvg_jax.scoring.tables import format_table
        from skvg_jax.scoring.uncertainty import over_seeds, with_intervals

        names = (f"{m}-{v.replace(',', '-')}" + (f"-{s}" if s else "") for m, v, s in settings)
        runs = [Run(f"{folder}/{name}") for name in names]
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
            rows = over_seeds(rows) if arguments.seeds > 1 else rows
            rows = with_intervals(rows) if arguments.intervals else rows
            print(format_table(rows, arguments.format, arguments.published))


if __name__ == "__main__":
    run_command(main)
