"""Print the paper's table for runs, predictions files, or methods that need no training."""

from data_pipelines.common.arguments import add_data_arguments
from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError
from skvg_jax.core.hosts import hosts, is_first_host
from skvg_jax.experiments.arguments import add_host_arguments, add_table_arguments


def main() -> None:
    parser = command_parser("skvg_jax.evaluate", __doc__, overrides=True)
    for kind, name in (("workdir", "RUN"), ("predictions", "FILE"), ("config", "FILE[:VARIANT]")):
        parser.add_argument(
            f"--{kind}",
            dest="sources",
            action="append",
            type=lambda value, kind=kind: (kind, value),  # type: ignore[misc]
            metavar=name,
            help="something to score; may be repeated",
        )
    parser.add_argument(
        "--prediction_format",
        action="append",
        metavar="FORMAT",
        help="xyxy, xywh, cxcywh or yxyx, in pixels or with _fraction, _percent or _1000; "
        "once for all files, or once for each",
    )
    parser.add_argument("--split", default="test")
    parser.add_argument(
        "--by", metavar="KEY", help="a row for each value of this key of the records"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="score a seeded sample of N images")
    parser.add_argument("--resume", metavar="FILE", help="the answers that a method saved so far")
    parser.add_argument(
        "--also",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="further columns, such as mean_iou, iou_0.75 and recall_5",
    )
    parser.add_argument("--seeds", action="store_true", help="average rows with the same labels")
    parser.add_argument("--against", type=int, metavar="ID", help="test each row against this one")
    parser.add_argument("--save_predictions", metavar="FILE")
    parser.add_argument("--report", metavar="FILE.html", help="write a page for error analysis")
    add_data_arguments(parser)
    add_table_arguments(parser)
    add_host_arguments(parser)
    arguments, overrides = parser.parse_known_args()
    if not arguments.sources:
        raise UserError("Give something to score: --workdir, --predictions or --config.")
    if arguments.save_predictions and len(arguments.sources) > 1:
        raise UserError("--save_predictions takes one source at a time.")
    if arguments.published and (arguments.by, arguments.limit) != (None, None):
        raise UserError("--published is for the whole split: leave out --by and --limit.")
    if arguments.limit is not None and arguments.limit < 1:
        raise UserError("--limit takes 1 or more.")
    if arguments.resume and [kind for kind, _ in arguments.sources] not in (
        ["config"],
        ["workdir"],
    ):
        raise UserError("--resume goes with one --config or --workdir: that of the saved answers.")
    files = sum(kind == "predictions" for kind, _ in arguments.sources)
    if len(arguments.prediction_format or ()) not in (0, min(1, files), files):
        raise UserError("--prediction_format goes with --predictions: once, or once for each file.")

    with hosts(arguments):
        from skvg_jax.experiments.comparison import compare
        from skvg_jax.scoring.tables import format_table

        results = compare(arguments, overrides)
        if not is_first_host():
            return
        rows = [row for result in results for row in result.rows]
        if arguments.seeds or arguments.intervals or arguments.against is not None:
            from skvg_jax.scoring.uncertainty import against, over_seeds, with_intervals

            rows = over_seeds(rows) if arguments.seeds else rows
            rows = with_intervals(rows) if arguments.intervals else rows
            rows = rows if arguments.against is None else against(rows, arguments.against)
        if arguments.report:
            from skvg_jax.scoring.report import write_report

            write_report(arguments.report, results, rows)
        print(format_table(rows, arguments.format, arguments.published))


if __name__ == "__main__":
    run_command(main)
