"""Print a dataset's counts and the images that its splits share; plot the paper's figure 3."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from data_pipelines.arguments import add_preparation_arguments, preparation_config
from data_pipelines.command import command_parser, run_command
from data_pipelines.errors import UserError, listing

if TYPE_CHECKING:
    from data_pipelines.prepared import PreparedSplit


def count_table(splits: Mapping[str, PreparedSplit]) -> str:
    """In Markdown. Skipped records are counted as such and nowhere else."""
    counts = {name: _counts(split) for name, split in splits.items()}
    header = ["split", *next(iter(counts.values()))]
    rows = [[name, *map(str, found.values())] for name, found in counts.items()]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ":" for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.rjust, row, widths))} |" for row in (header, rule, *rows)
    )


def _counts(split: PreparedSplit) -> dict[str, int]:
    from data_pipelines.annotations import AREAS, LEVELS, area_of

    records = [record for record in split.records if not record.problem]
    levels = Counter(record.level for record in records)
    areas = Counter(area_of(record.box) for record in records)
    return {
        "images": len(split.scenes),
        "stories": sum(bool(story.text.strip()) for s in split.scenes for story in s.stories),
        "queries": len(records),
        **{f"level {level}": levels[level] for level in LEVELS},
        "no level": levels[None],
        **{f"area {area}": areas[area] for area in AREAS},
        "skipped": len(split.records) - len(records),
    }


def shared_images(splits: Mapping[str, PreparedSplit]) -> Iterator[str]:
    """For each split that is scored, those of its images that the model also trains on."""
    if "train" not in splits:
        return
    trained_on = {digest: name for name, digest in _pixel_digests(splits["train"])}
    for split in splits.values():
        if split.name != "train":
            shared = [
                name if name == trained_on[digest] else f"{name} = {trained_on[digest]} in train"
                for name, digest in _pixel_digests(split)
                if digest in trained_on
            ]
            yield listing(f"Images shared between train and {split.name}: {len(shared)}", shared)


def _pixel_digests(split: PreparedSplit) -> Iterator[tuple[str, bytes]]:
    """Equal for equal pixels, whatever the files' names, formats and metadata."""
    from tqdm import tqdm

    for number, scene in enumerate(tqdm(split.scenes, f"Comparing {split.name}", disable=None)):
        pixels = repr(scene.size).encode() + split.image(number).tobytes()
        yield scene.image_name, hashlib.sha256(pixels).digest()


def main() -> None:
    parser = command_parser("data_pipelines.statistics", __doc__)
    add_preparation_arguments(parser, coref="rules")  # head nouns are the same with either
    parser.add_argument("--out", type=Path, metavar="PNG", help="also draw the figure here")
    arguments = parser.parse_args()
    if arguments.out and (
        arguments.out.suffix.lower() != ".png" or not arguments.out.parent.is_dir()
    ):
        raise UserError(f"--out takes a .png file in a folder that exists, not {arguments.out}.")

    from data_pipelines.prepared import prepare

    splits = prepare(preparation_config(arguments, text="qks" if arguments.out else "qk")).splits
    print(count_table(splits), *shared_images(splits), sep="\n\n")
    if arguments.out:
        from data_pipelines.figure import statistics_figure

        statistics_figure(list(splits.values())).savefig(arguments.out)


if __name__ == "__main__":
    run_command(main)
