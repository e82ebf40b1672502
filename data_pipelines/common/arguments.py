"""The command-line flags that say which data to read. Quick to import, for `--help`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def add_data_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--data", metavar="DIR", required=required, help="a folder or zip in SK-VG's layout"
    )
    parser.add_argument(
        "--box_format",
        metavar="FORMAT",
        help="centre (SK-VG's), corner, centre_fraction or corner_fraction",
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
        default=coref,
        help=f"fastcoref needs PyTorch; given reads the dataset's links.jsonl (default: {coref})",
    )
    parser.add_argument("--spacy_model", metavar="NAME", help="a spaCy pipeline's name or folder")
    parser.add_argument("--cache", metavar="DIR", help="where prepared datasets are kept")


def preparation_config(arguments: argparse.Namespace, text: str) -> ConfigDict:
    """The `data` section that the flags of `add_preparation_arguments` describe."""
    from data_pipelines.config import data_config  # noqa: PLC0415

    config = data_config()
    config.text = text
    apply_data_arguments(arguments, config)
    for name in ("coref", "spacy_model", "cache"):
        config[name] = getattr(arguments, name) or config[name]
    return config


def apply_data_arguments(arguments: argparse.Namespace, config: ConfigDict) -> None:
    """`config` is an experiment's `data` section."""
    from data_pipelines.common.storage import absolute  # noqa: PLC0415

    if arguments.data:
        config.source = str(absolute(arguments.data))
    if arguments.box_format:
        config.box_format = arguments.box_format
    if arguments.skip_invalid:
        config.skip_invalid = True
