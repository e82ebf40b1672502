"""Small datasets in SK-VG's layout, written as a test needs them."""

import io
import json
import zipfile

import numpy as np
from PIL import Image, ImageDraw

from data_pipelines.config import data_config

STORY = "Anna is a pilot. She holds a red ball."
BOX = (20.0, 10.0, 60.0, 40.0)


def picture(colour="black", size=(96, 64)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).rectangle(BOX, colour)
    return image


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def bbox(x=40, y=25, width=40, height=30):
    return {"x": x, "y": y, "width": width, "height": height}


def record(image_name="a.png", **changes):
    fields = {"knowledge": STORY, "ref_exp": "the pilot", "bbox": bbox(), "level": "hard"}
    return {"image_name": image_name, **fields, **changes}


def files_of(splits, images=None):
    images = {"a.png": encoded(picture())} if images is None else images
    files = {f"images/{name}": content for name, content in images.items()}
    return files | {"annotations.json": json.dumps(splits).encode()}


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def config_for(source, **changes):
    """Its cache is the folder `cache` beside the source."""
    config = data_config()
    config.update(source=str(source), cache=str(source.parent / "cache"), **changes)
    return config


def red_boxes(folder, size=(640, 480), seed=0, write=None, **counts):
    """A dataset of red rectangles, and each split's corners. `write` turns those into a bbox."""
    rng, splits, images, corners = np.random.default_rng(seed), {}, {}, {}
    write = write or (lambda x1, y1, x2, y2: bbox((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1))
    for split, count in counts.items():
        sides = rng.uniform(0.15, 0.4, (count, 2)) * size
        low = rng.random((count, 2)) * (size - sides)
        corners[split] = np.hstack([low, low + sides]).round()
        splits[split] = []
        for number, box in enumerate(corners[split].tolist()):
            image = Image.new("P", size, "grey")
            ImageDraw.Draw(image).rectangle([*box[:2], box[2] - 1, box[3] - 1], "red")
            images[f"{split}{number}.png"] = encoded(image)
            splits[split].append(record(f"{split}{number}.png", bbox=write(*box)))
    return write_folder(folder, files_of(splits, images)), corners


def edit_annotations(folder, change):
    splits = json.loads((folder / "annotations.json").read_text())
    change(splits)
    (folder / "annotations.json").write_text(json.dumps(splits))


def write_answers(path, boxes):
    lines = ({"index": i, "boxes": [list(box)], "scores": [1]} for i, box in enumerate(boxes))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
