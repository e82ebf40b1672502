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
    if arguments.out and arguments.out.suffix.lower() != ".png":
        raise UserError(f"--out takes a .png file, not {arguments.out}.")
    if not arguments.out and (arguments.coref or arguments.spacy_model):
        raise UserError("--coref and --spacy_model have no effect without --out.")

    from data_pipelines.common.outputs import check_outputs
    from data_pipelines.common.storage import replacing
    from data_pipelines.config import preparation_config
    from data_pipelines.dataset.cache import prepare, source_of
    from data_pipelines.dataset.counts import count_table, shared_images

    config = preparation_config(arguments, "qks" if arguments.out else "qk", "rules")
    check_outputs({"--out": arguments.out}, [config.spacy_model], [source_of(config).location])
    data = prepare(config)
    print(count_table(data.splits), *shared_images(data), sep="\n\n")
    if arguments.out:
        from data_pipelines.viz.figure import statistics_figure

        with replacing(arguments.out, "wb") as file:
            statistics_figure(list(data.splits.values())).savefig(file, format="png")


if __name__ == "__main__":
    run_command(main)
