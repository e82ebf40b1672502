"""Write Photo Stories, this project's own benchmark, from the corpus and your COCO val2017."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command


def main() -> None:
    parser = command_parser("data_pipelines.from_corpus", __doc__)
    parser.add_argument(
        "--instances", type=Path, metavar="FILE", required=True, help="instances_val2017.json"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", required=True, help="val2017/")
    parser.add_argument("--corpus", type=Path, metavar="DIR", default=Path("corpus"))
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder")
    arguments = parser.parse_args()

    from data_pipelines.importers.photo_stories import convert
    from data_pipelines.importers.writer import summary

    print(summary(convert(arguments.corpus, arguments.instances, arguments.images, arguments.out)))


if __name__ == "__main__":
    run_command(main)
