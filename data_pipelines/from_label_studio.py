"""Turn Label Studio's JSON export and its photos into a dataset in SK-VG's layout."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.importers.writer import summary

LABELLING_CONFIG = Path(__file__).parent / "importers/label_studio.xml"


def main() -> None:
    parser = command_parser("data_pipelines.from_label_studio", __doc__)
    parser.add_argument("--print_config", action="store_true", help="print the labelling config")
    parser.add_argument("--export", type=Path, metavar="FILE", help="exported in the format JSON")
    parser.add_argument("--images", type=Path, metavar="DIR", help="the photos that were labelled")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder for the dataset")
    parser.add_argument("--seed", type=int, default=0, help="decides the split (default: 0)")
    parser.add_argument(
        "--skip_invalid", action="store_true", help="leave out invalid tasks and boxes"
    )
    arguments = parser.parse_args()
    paths = (arguments.export, arguments.images, arguments.out)
    if arguments.print_config and not any((*paths, arguments.seed, arguments.skip_invalid)):
        print(LABELLING_CONFIG.read_text(encoding="utf-8"), end="")
    elif all(paths) and not arguments.print_config:
        from data_pipelines.importers.label_studio import convert

        print(summary(convert(*paths, arguments.seed, arguments.skip_invalid)))
    else:
        parser.error("give --export, --images and --out, or --print_config alone")


if __name__ == "__main__":
    run_command(main)
