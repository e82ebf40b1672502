"""A dataset's counts, and the images that its splits share."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping

from tqdm import tqdm

from data_pipelines.common.markdown import markdown_table
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import listing
from data_pipelines.records.annotations import AREAS, LEVELS, area_of


def count_table(splits: Mapping[str, PreparedSplit]) -> str:
    """In Markdown. Skipped records are counted as such and nowhere else."""
    counts = {name: _counts(split) for name, split in splits.items()}
    header = ["split", *next(iter(counts.values()))]
    return markdown_table([header, *([name, *found.values()] for name, found in counts.items())])


def _counts(split: PreparedSplit) -> dict[str, int]:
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
    for number, scene in enumerate(tqdm(split.scenes, f"Comparing {split.name}", disable=None)):
        pixels = repr(scene.size).encode() + split.image(number).tobytes()
        yield scene.image_name, hashlib.sha256(pixels).digest()
