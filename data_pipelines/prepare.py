"""Check, resize, parse and link a dataset, and write it as TFDS. Prints the prepared folder."""

from data_pipelines.common.arguments import add_preparation_arguments
from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("data_pipelines.prepare", __doc__)
    add_preparation_arguments(parser, coref="fastcoref")
    parser.add_argument("--links", metavar="FILE", help="also write the links here, as JSON Lines")
    arguments = parser.parse_args()

    from data_pipelines.common.outputs import check_outputs
    from data_pipelines.config import preparation_config
    from data_pipelines.dataset.cache import prepare, source_of
    from data_pipelines.dataset.links import write_links

    config = preparation_config(arguments, "qks", "fastcoref")
    check_outputs({"--links": arguments.links}, [config.spacy_model], [source_of(config).location])
    prepared = prepare(config)
    if arguments.links:
        scenes = {name: split.scenes for name, split in prepared.splits.items()}
        write_links(arguments.links, scenes)
    print(prepared.folder)


if __name__ == "__main__":
    run_command(main)
