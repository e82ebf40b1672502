"""Write RefCOCO, RefCOCO+ or RefCOCOg in SK-VG's layout, with no stories, from TFDS's ref_coco."""

from pathlib import Path

from data_pipelines.common.command import command_parser, run_command
from data_pipelines.importers.writer import summary

DATASETS = ("refcoco_unc", "refcoco_google", "refcocoplus_unc", "refcocog_google", "refcocog_umd")


def main() -> None:
    parser = command_parser("data_pipelines.from_refcoco", __doc__)
    parser.add_argument("--dataset", choices=DATASETS, required=True)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder")
    parser.add_argument(
        "--manual_dir", type=Path, metavar="DIR", help="holds refcoco.json and coco_train2014/"
    )
    parser.add_argument("--tfds_dir", metavar="DIR", help="default: ~/tensorflow_datasets")
    arguments = parser.parse_args()

    from data_pipelines.importers.refcoco import convert

    splits = convert(arguments.dataset, arguments.out, arguments.manual_dir, arguments.tfds_dir)
    print(summary(splits))


if __name__ == "__main__":
    run_command(main)
