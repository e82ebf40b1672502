"""A dataset's counts, and the images that its splits share."""

from collections import Counter
from collections.abc import Iterator, Mapping

from data_pipelines.common.markdown import markdown_table
from data_pipelines.dataset.splits import PreparedDataset, PreparedSplit
from data_pipelines.errors import listing
from data_pipelines.records.annotations import AREAS, area_of, levels_of


def count_table(splits: Mapping[str, PreparedSplit]) -> str:
    """In Markdown. Skipped records are counted as such and nowhere else."""
    levels = levels_of(record for split in splits.values() for record in split.records)
    counts = {name: _counts(split, levels) for name, split in splits.items()}
    header = ["split", *next(iter(counts.values()))]
    return markdown_table([header, *([name, *found.values()] for name, found in counts.items())])


def _counts(split: PreparedSplit, known_levels: list[str]) -> dict[str, int]:
    records = [record for record in split.records if not record.problem]
    levels = Counter(record.level for record in records)
    areas = Counter(area_of(record.box) for record in records)
    return {
        "images": len(split.scenes),
        "stories": sum(bool(story.text.strip()) for s in split.scenes for story in s.stories),
        "queries": len(records),
        **{f"level {level}": levels[level] for level in known_levels},
        "no level": levels[None],
        **{f"area {area}": areas[area] for area in AREAS},
        "absent": sum(record.absent for record in records),
        "skipped": len(split.records) - len(records),
    }


def shared_images(data: PreparedDataset) -> Iterator[str]:
    """For each split that is scored, those of its images that are in the training split too."""
    for split in data.splits if "train" in data.splits else ():
        if split != "train":
            shared = [
                name if name == copy else f"{name} = {copy} in train"
                for name, (_, copy) in data.copies(split, ["train"]).items()
            ]
            yield listing(f"Images shared between train and {split}: {len(shared)}", shared)
