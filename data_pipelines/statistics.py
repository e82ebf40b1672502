"""Print a dataset's counts and the images that its splits share; plot the paper's figure 3."""

from pathlib import Path

from data_pipelines.common.arguments import add_preparation_arguments
from data_pipelines.common.command import command_parser, run_command
from data_pipelines.errors import UserError


def main() -> None:
    parser = command_parser("data_pipelines.statistics", __doc__)
    add_preparation_arguments(parser, coref="rules")  # head nouns are the same with either
    parser.add_argument("--out", type=Path, metavar="PNG", help="also draw the figure here")
    arguments = parser.parse_args()
    if arguments.out and (
        arguments.out.suffix.lower() != ".png" or not arguments.out.parent.is_dir()
    ):
        raise UserError(f"--out takes a .png file in a folder that exists, not {arguments.out}.")

    from data_pipelines.config import preparation_config
    from data_pipelines.dataset.cache import prepare
    from data_pipelines.dataset.counts import count_table, shared_images

    splits = prepare(preparation_config(arguments, text="qks" if arguments.out else "qk")).splits
    print(count_table(splits), *shared_images(splits), sep="\n\n")
    if arguments.out:
        from data_pipelines.viz.figure import statistics_figure

        statistics_figure(list(splits.values())).savefig(arguments.out)


if __name__ == "__main__":
    run_command(main)
