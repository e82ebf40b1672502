"""The command-line flags that say which data to read. Quick to import, for `--help`."""

import argparse


def add_data_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--data", metavar="DIR", required=required, help="a folder or zip in SK-VG's layout"
    )
    parser.add_argument(
        "--box_format",
        metavar="FORMAT",
        help="centre (SK-VG's), corner, xyxy, or one of those with _fraction, _percent or _1000",
    )
    parser.add_argument(
        "--skip_invalid",
        action="store_true",
        help="go on without invalid records; a skipped test record counts as wrong",
    )


def add_preparation_arguments(parser: argparse.ArgumentParser, coref: str) -> None:
    """For the commands that take no config file. `coref` is their default resolver."""
    add_data_arguments(parser, required=True)
    parser.add_argument(
        "--coref",
        choices=("fastcoref", "rules", "given"),
        help=f"fastcoref needs PyTorch; given reads the dataset's links.jsonl (default: {coref})",
    )
    parser.add_argument("--spacy_model", metavar="NAME", help="a spaCy pipeline's name or folder")
    parser.add_argument("--cache", metavar="DIR", help="where prepared datasets are kept")
