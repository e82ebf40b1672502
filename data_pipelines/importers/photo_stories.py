"""The corpus's stories about real photos as a dataset, with the boxes of COCO val2017."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.common.json_files import json_object
from data_pipelines.common.storage import read_file
from data_pipelines.corpus.labels import PEOPLE
from data_pipelines.corpus.markup import MarkedStory, Member, read_stories
from data_pipelines.errors import UserError, blamed_on
from data_pipelines.importers.writer import Entry, entry, new_dataset, write_annotations
from data_pipelines.records.scenes import Box

_FARTHEST = 0.02  # from a stated centre to its box's, as a fraction of the photo


class _Coco:
    def __init__(self, path: Path) -> None:
        stored = json_object(read_file(path), path)
        with blamed_on(f"{path} is not a COCO instances file"):
            names = {category["id"]: category["name"] for category in stored["categories"]}
            self.images = {image["file_name"]: image for image in stored["images"]}
            self.boxes: dict[tuple[Any, str], list[Sequence[float]]] = defaultdict(list)
            for found in (a for a in stored["annotations"] if not a.get("iscrowd")):
                self.boxes[found["image_id"], names[found["category_id"]]].append(found["bbox"])

    def box(self, photo: str, member: Member) -> Box:
        category = "person" if member.category in PEOPLE else member.category
        if not (image := self.images.get(photo)):
            raise UserError(f"The instances file has no {photo}. It must be that of val2017.")
        boxes = np.reshape(self.boxes[image["id"], category], (-1, 4))
        centres = (boxes[:, :2] + boxes[:, 2:] / 2) / (image["width"], image["height"])
        distances = np.linalg.norm(centres - member.centre, axis=1)
        if distances.min(initial=1) > _FARTHEST:
            raise UserError(f"The instances file has no {category} at {member.centre} of {photo}.")
        x, y, width, height = boxes[distances.argmin()].tolist()
        return x, y, x + width, y + height


def convert(corpus: Path, instances: Path, images: Path, out: Path) -> Mapping[str, list[Entry]]:
    with new_dataset(out) as folder:
        coco, splits = _Coco(instances), {}
        for split in ("train", "val", "test"):
            splits[split] = [e for s in read_stories(corpus / split) for e in _entries(s, coco)]
        for name in {found["image_name"] for entries in splits.values() for found in entries}:
            shutil.copyfile(images / name, folder / "images" / name)
        write_annotations(folder, splits)
    return splits


def _entries(story: MarkedStory, coco: _Coco) -> Iterator[Entry]:
    for query in story.queries:
        target, absent = story.cast[query.targets[0]], query.level == "absent"
        if story.photo and len(query.targets) == 1 and (absent or target.centre):
            box = None if absent else coco.box(story.photo, target)
            about = {"knowledge": story.words.text, "level": None if absent else query.level}
            yield entry(story.photo, query.words.text, box, **about, style=story.style)
