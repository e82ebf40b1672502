"""Small drawn scenes with stories, in SK-VG's layout, for the quickstart and the tests.

A picture shows four people and two things of one kind, each in a colour of its own. A story
makes two of the people leads, and gives each lead a job, a companion and one of the things.
Both companions have the same relation to their leads, so the relation alone does not tell them
apart. Places, sizes, colours, names and roles are all drawn independently.
"""

import json
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath
from PIL import Image, ImageDraw

from data_pipelines.common.json_files import json_lines
from data_pipelines.common.progress import track
from data_pipelines.common.storage import replace_text
from data_pipelines.records.analysis import Span

VERSION = 2
_COLUMNS, _ROWS, _CELL = 3, 2, 160
# Training scenes with one lead. Where every cell is taken, the picture alone says nothing of the
# answer, and a model that starts from scratch finds no slope to follow.
_SIMPLE_SHARE = 0.4
_COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (40, 80, 220),
    "yellow": (240, 220, 40),
    "purple": (150, 50, 190),
    "cyan": (40, 210, 220),
    "black": (25, 25, 25),
    "white": (255, 255, 255),
}
_NAMES = ("Anna", "Ben", "Clara", "Dev", "Emi", "Farid", "Greta", "Hugo")
_JOBS = ("doctor", "pilot", "baker", "judge")
_RELATIONS = ("friend", "cousin", "servant")
_THINGS = ("ball", "box", "kite")


@dataclass(frozen=True)
class _Figure:
    kind: str
    colour: str
    box: tuple[int, int, int, int]


def write_dataset(folder: epath.Path, counts: Sequence[int]) -> None:
    """Writes `counts` train, val and test scenes, with the true links in `links.jsonl`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    annotations: dict[str, list[dict[str, Any]]] = {"train": [], "val": [], "test": []}
    links = []
    names = [
        (s, f"{s}-{i}.jpg") for s, n in zip(annotations, counts, strict=True) for i in range(n)
    ]
    for split, name in track(names, "Drawing scenes", len(names)):
        rng = random.Random(name)
        leads = 1 if split == "train" and rng.random() < _SIMPLE_SHARE else 2
        figures = _place_figures(leads, rng)
        with (folder / "images" / name).open("wb") as file:
            _draw(figures).save(file, "JPEG", quality=90)
        for record, link in (*_tell_story(figures, rng), *_tell_story(figures, rng)):
            links.append({"split": split, "index": len(annotations[split]), **link})
            annotations[split].append({"image_name": name, **record})
    replace_text(folder / "annotations.json", [json.dumps({"box_format": "centre", **annotations})])
    replace_text(folder / "links.jsonl", json_lines(links))


def _place_figures(leads: int, rng: random.Random) -> list[_Figure]:
    kinds = ["person"] * 2 * leads + [rng.choice(_THINGS)] * leads
    colours = rng.sample(list(_COLOURS), len(kinds))
    cells = rng.sample(range(_COLUMNS * _ROWS), len(kinds))
    figures = []
    for kind, colour, cell in zip(kinds, colours, cells, strict=True):
        if kind == "person":
            width, height = rng.randint(90, 130), rng.randint(125, 155)
        else:
            width = height = rng.randint(85, 125)
        x = cell % _COLUMNS * _CELL + rng.randint(0, _CELL - width)
        y = cell // _COLUMNS * _CELL + rng.randint(0, _CELL - height)
        figures.append(_Figure(kind, colour, (x, y, x + width, y + height)))
    return figures


def _draw(figures: Sequence[_Figure]) -> Image.Image:
    image = Image.new("RGB", (_COLUMNS * _CELL, _ROWS * _CELL), (150, 150, 150))
    pen = ImageDraw.Draw(image)
    for figure in figures:
        x1, y1, x2, y2 = figure.box
        x, y, fill = (x1 + x2) / 2, (y1 + y2) / 2, _COLOURS[figure.colour]
        if figure.kind == "person":
            head = (y2 - y1) / 3
            pen.rounded_rectangle((x1, y1 + head, x2, y2), 30, fill, corners=(1, 1, 0, 0))  # type: ignore[arg-type]
            pen.circle((x, y1 + head / 2), head / 2, (235, 180, 140))
        elif figure.kind == "ball":
            pen.ellipse(figure.box, fill)
        elif figure.kind == "box":
            pen.rectangle(figure.box, fill)
        else:
            pen.polygon([(x, y1), (x2, y), (x, y2), (x1, y)], fill)
    return image


def _tell_story(
    figures: Sequence[_Figure], rng: random.Random
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Five records with their links. `<n:word>` marks a word that refers to figure n."""
    leads = len(figures) // 3
    people = rng.sample(range(2 * leads), 2 * leads)
    things = rng.sample(range(2 * leads, 3 * leads), leads)
    names, jobs, relation = rng.sample(_NAMES, 4), rng.sample(_JOBS, leads), rng.choice(_RELATIONS)
    sentences = []
    easy, medium, hard = [], [], []
    for lead, companion, thing, job in zip(people[::2], people[1::2], things, jobs, strict=True):
        name, kind = names[lead], figures[thing].kind
        sentences += [
            f"<{lead}:{name}> the <{lead}:{job}> wears {figures[lead].colour}.",
            f"<{lead}:{name}>'s <{companion}:{relation}> <{companion}:{names[companion]}> "
            f"wears {figures[companion].colour}.",
            f"<{lead}:{name}> owns the {figures[thing].colour} <{thing}:{kind}>.",
        ]
        easy += [f"the <{who}:person> in {figures[who].colour}" for who in (lead, companion)]
        easy += [f"the {figures[thing].colour} <{thing}:{kind}>"]
        medium += [f"{name}'s <{thing}:{kind}>", f"the <{companion}:person> {names[companion]}"]
        hard += [
            f"the <{lead}:{job}>",
            f"{name}'s <{companion}:{relation}>",
            f"the {job}'s <{companion}:{relation}>",
        ]
    story, mentions = _unmark(" ".join(rng.sample(sentences, len(sentences))))
    for level, choices, count in (("easy", easy, 2), ("medium", medium, 1), ("hard", hard, 2)):
        for marked in rng.sample(choices, count):
            query, [(target, head)] = _unmark(marked)
            x1, y1, x2, y2 = figures[target].box
            bbox = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
            yield (
                {"knowledge": story, "ref_exp": query, "bbox": bbox, "level": level},
                {"head": head, "mentions": [span for who, span in mentions if who == target]},
            )


def _unmark(marked: str) -> tuple[str, list[tuple[int, Span]]]:
    text, *rest = re.split(r"<(\d):(\w+)>", marked)
    spans = []
    for figure, word, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        spans.append((int(figure), (len(text), len(text) + len(word))))
        text += word + after
    return text, spans
