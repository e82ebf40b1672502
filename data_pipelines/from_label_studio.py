"""Turn Label Studio's JSON export and its photos into a dataset in SK-VG's layout."""

import logging
import random
import shutil
from collections.abc import Iterable
from pathlib import Path

from data_pipelines.command import command_parser, run_command
from data_pipelines.errors import UserError, listing
from data_pipelines.layout import Entry, new_dataset, summary, write_annotations

LABELLING_CONFIG = Path(__file__).with_name("label_studio.xml")
_TRAIN_SHARE = 0.6

_log = logging.getLogger(__name__)


def convert(
    file: Path, photos: Path, out: Path, seed: int = 0, skip_invalid: bool = False
) -> dict[str, list[Entry]]:
    from data_pipelines.label_studio import read_export  # slow to import

    with new_dataset(out) as folder:
        export = read_export(file, photos)
        if export.problems:
            headline = f"Invalid tasks and boxes: {len(export.problems)}"
            if not skip_invalid:
                advice = "Put them right and export again, or pass --skip_invalid."
                raise UserError(listing(headline, export.problems, advice))
            _log.warning(listing(headline, export.problems, "These are left out."))
        if not export.entries:
            raise UserError(f"{file} has no submitted annotation with a story, box and query.")
        if export.unlabelled:
            _log.info("Tasks left out as skipped or without a box: %d", export.unlabelled)
        for name in export.entries:
            (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photos / name, folder / "images" / name)
        splits = {
            split: [entry for name in names for entry in export.entries[name]]
            for split, names in split_images(export.entries, seed).items()
        }
        write_annotations(folder, splits)
    return splits


def split_images(names: Iterable[str], seed: int) -> dict[str, list[str]]:
    """60% to train, as in the paper; val and test share the rest, and test gets an odd one."""
    order = sorted(names)
    random.Random(seed).shuffle(order)
    train = round(_TRAIN_SHARE * len(order))
    val = train + (len(order) - train) // 2
    parts = {"train": order[:train], "val": order[train:val], "test": order[val:]}
    return {split: sorted(part) for split, part in parts.items() if part}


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
    if arguments.print_config:
        print(LABELLING_CONFIG.read_text(encoding="utf-8"), end="")
    elif all(paths):
        print(summary(convert(*paths, arguments.seed, arguments.skip_invalid)))
    else:
        parser.error("give --export, --images and --out, or --print_config")


if __name__ == "__main__":
    run_command(main)
