"""Small drawn scenes with stories, in SK-VG's layout, for the small recipes and the tests.

A story has a few leads, and gives each a job, a companion and a thing. Every figure has a colour
of its own. All companions have the same relation to their leads, and all things are of one kind,
so those words alone do not tell them apart. Places, sizes, colours, names, jobs and the order of
the sentences are drawn independently.
"""

import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath
from PIL import Image, ImageDraw

from data_pipelines.common.json_files import json_lines
from data_pipelines.common.progress import track
from data_pipelines.common.storage import replace_text
from data_pipelines.records.analysis import Span

VERSION = 3
_COLUMNS, _CELL = 3, 160
_COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (40, 80, 220),
    "yellow": (240, 220, 40),
    "purple": (150, 50, 190),
    "cyan": (40, 210, 220),
    "black": (25, 25, 25),
    "white": (255, 255, 255),
    "orange": (255, 130, 0),
    "pink": (255, 120, 200),
}
_NAMES = ("Anna", "Ben", "Clara", "Dev", "Emi", "Farid", "Greta", "Hugo")
_JOBS = ("doctor", "pilot", "baker", "judge")
_RELATIONS = ("friend", "cousin", "servant")
_THINGS = ("ball", "box", "kite")
# The wordings of what a story says of a lead, of a companion and of a thing.
_SENTENCES = (
    (
        "{lead} the {job} wears {lead_colour}.",
        "{lead}, in {lead_colour}, is a {job}.",
        "The {job} in {lead_colour} is {lead}.",
    ),
    (
        "{lead}'s {relation} {companion} wears {companion_colour}.",
        "{companion}, in {companion_colour}, is {lead}'s {relation}.",
        "{lead} has a {relation} in {companion_colour}, {companion}.",
    ),
    (
        "{lead} owns the {thing_colour} {thing}.",
        "The {thing_colour} {thing} is {lead}'s.",
        "The {thing_colour} {thing} belongs to {lead}.",
    ),
)
# Each query's level, kind, target and wordings. Its head word is in angle brackets.
_QUERIES = (
    ("easy", "colour", "lead", ("the <person> in {lead_colour}", "the <one> in {lead_colour}")),
    (
        "easy",
        "colour",
        "companion",
        ("the <person> in {companion_colour}", "the <one> in {companion_colour}"),
    ),
    ("easy", "colour", "thing", ("the {thing_colour} <{thing}>",)),
    ("medium", "owner", "thing", ("{lead}'s <{thing}>", "the <{thing}> of {lead}")),
    ("medium", "name", "companion", ("the <person> {companion}", "<{companion}>")),
    ("hard", "role", "lead", ("the <{job}>",)),
    ("hard", "one_hop", "companion", ("{lead}'s <{relation}>", "the <{relation}> of {lead}")),
    (
        "hard",
        "two_hops",
        "companion",
        ("the {job}'s <{relation}>", "the <{relation}> of the {job}"),
    ),
)
_RELATIONAL = ("owner", "one_hop", "two_hops")

_Told = tuple[dict[str, Any], dict[str, Any]]  # a record and its links


@dataclass(frozen=True)
class Generator:
    leads: int
    colours: int
    wordings: int
    queries: Mapping[str, int]  # for each story, by level
    # The shares of training scenes with one lead, two, and so on. Where every cell is taken, the
    # picture alone says nothing of the answer, and a new model finds no slope to follow.
    curriculum: tuple[float, ...]


GENERATORS = {
    "simple": Generator(2, 8, 1, {"easy": 2, "medium": 1, "hard": 2}, (0.4, 0.6)),
    "varied": Generator(3, 10, 3, {"easy": 1, "medium": 1, "hard": 3}, (0.25, 0.25, 0.5)),
}


@dataclass(frozen=True)
class _Figure:
    kind: str
    colour: str
    box: tuple[int, int, int, int]


def write_dataset(folder: epath.Path, counts: Sequence[int], generator: Generator) -> None:
    """Writes `counts` train, val and test scenes, with the true links in `links.jsonl`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    annotations: dict[str, list[dict[str, Any]]] = {"train": [], "val": [], "test": []}
    links = []
    names = [
        (s, f"{s}-{i}.jpg") for s, n in zip(annotations, counts, strict=True) for i in range(n)
    ]
    for split, name in track(names, "Drawing scenes", len(names)):
        with (folder / "images" / name).open("wb") as file:
            image, told = _make_scene(name, split == "train", generator)
            image.save(file, "JPEG", quality=90)
        for record, link in told:
            links.append({"split": split, "index": len(annotations[split]), **link})
            annotations[split].append({"image_name": name, **record})
    replace_text(folder / "annotations.json", [json.dumps({"box_format": "centre", **annotations})])
    replace_text(folder / "links.jsonl", json_lines(links))


def _make_scene(name: str, training: bool, generator: Generator) -> tuple[Image.Image, list[_Told]]:
    rng, wording = random.Random(name), random.Random(f"words of {name}")
    leads = generator.leads
    if training:
        [leads] = rng.choices(range(1, leads + 1), generator.curriculum)
    figures = _place_figures(leads, generator, rng)
    told = [query for _ in range(2) for query in _tell_story(figures, generator, rng, wording)]
    return _draw(figures, generator.leads), told


def _place_figures(leads: int, generator: Generator, rng: random.Random) -> list[_Figure]:
    kinds = ["person"] * 2 * leads + [rng.choice(_THINGS)] * leads
    colours = rng.sample(list(_COLOURS)[: generator.colours], len(kinds))
    cells = rng.sample(range(_COLUMNS * generator.leads), len(kinds))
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


def _draw(figures: Sequence[_Figure], rows: int) -> Image.Image:
    image = Image.new("RGB", (_COLUMNS * _CELL, rows * _CELL), (150, 150, 150))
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
    figures: Sequence[_Figure], generator: Generator, rng: random.Random, wording: random.Random
) -> Iterator[_Told]:
    """`<n:word>` marks a word that refers to figure n."""
    leads = len(figures) // 3
    people = rng.sample(range(2 * leads), 2 * leads)
    things = rng.sample(range(2 * leads, 3 * leads), leads)
    names, jobs = rng.sample(_NAMES, 2 * generator.leads), rng.sample(_JOBS, leads)
    relation = rng.choice(_RELATIONS)
    sentences, queries = [], []
    for lead, companion, thing, job in zip(people[::2], people[1::2], things, jobs, strict=True):
        cast = {"lead": lead, "companion": companion, "thing": thing}
        colours = {f"{part}_colour": figures[who].colour for part, who in cast.items()}
        words = {"lead": names[lead], "job": job, "thing": figures[thing].kind}
        words |= {"companion": names[companion], "relation": relation}
        referents = cast | {"job": lead, "relation": companion}
        mentions = {slot: f"<{referents[slot]}:{word}>" for slot, word in words.items()}
        for wordings in _SENTENCES:
            template = wording.choice(wordings[: generator.wordings])
            sentences.append(template.format(**mentions, **colours))
        for level, kind, part, phrases in _QUERIES:
            template = wording.choice(phrases[: generator.wordings]).replace("<", f"<{cast[part]}:")
            queries.append((level, kind, template.format(**words, **colours)))

    story, spans = _unmark(" ".join(rng.sample(sentences, len(sentences))))
    for level, count in generator.queries.items():
        for _, kind, marked in rng.sample([q for q in queries if q[0] == level], count):
            query, [(target, head)] = _unmark(marked)
            x1, y1, x2, y2 = figures[target].box
            bbox = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
            record = {"knowledge": story, "ref_exp": query, "bbox": bbox, "level": level}
            yield (
                record | {"kind": kind, "best_guess": 1 / leads if kind in _RELATIONAL else 1},
                {"head": head, "mentions": [span for who, span in spans if who == target]},
            )


def _unmark(marked: str) -> tuple[str, list[tuple[int, Span]]]:
    text, *rest = re.split(r"<(\d):(\w+)>", marked)
    spans = []
    for figure, word, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        spans.append((int(figure), (len(text), len(text) + len(word))))
        text += word + after
    return text, spans
