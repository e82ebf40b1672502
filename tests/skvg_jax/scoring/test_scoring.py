import csv
import io
import json

import numpy as np
import pytest
from etils import epath

from data_pipelines.errors import UserError
from data_pipelines.records.annotations import Record
from skvg_jax.method import Answer
from skvg_jax.scoring.criteria import COLUMNS, Label, outcomes, score_rows
from skvg_jax.scoring.predictions import read_predictions
from skvg_jax.scoring.published import beside_published, published_rows
from skvg_jax.scoring.tables import format_table
from tests.commands import run

TARGET, HIT, MISS = (0, 0, 10, 10), [0, 0, 10, 9], [20, 20, 30, 30]


def answer(*candidates):
    return Answer(np.array([box for box, _ in candidates]), np.array([s for _, s in candidates]))


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([(MISS, 0.9), (HIT, 0.8), (MISS, 0.6), (HIT, 0.1)], [0, 1 / 3, 1]),
        ([(MISS, 0.1), (HIT, 0.5)], [1, 0, 0]),
        ([([0, 0, 10, 5], 0.9)], [1, 1, 1]),
        ([([0, 0, 10, 4.99], 0.9)], [0, 0, 0]),
        ([], [0, 0, 0]),
    ],
)
def test_worked_criteria(candidates, expected):
    [chances] = outcomes([Record(0, box=TARGET)], {0: answer(*candidates)})
    assert chances == pytest.approx(expected)


def test_unanswered_and_skipped_records_count_as_wrong_and_areas_have_exact_edges():
    sides = [63.99, 64, 127.99, 128]
    records = [Record(i, box=(0.1, 0.7, 0.1 + side, 0.7 + side)) for i, side in enumerate(sides)]
    records[3] = Record(3, box=records[3].box, problem="its image is missing")
    answers = {i: answer((records[i].box, 1.0)) for i in (0, 1, 3)}
    [row] = score_rows(records, answers, Label("m"), ["H"])
    assert list(row.percent.values()) == [50, None, None, None, 100, 50, 0]
    assert list(row.queries.values()) == [4, 0, 0, 0, 1, 2, 1]


@pytest.mark.slow
def test_the_papers_hit_counts_give_rows_24_and_26(tmp_path):
    published = {row.criterion: row.percent for row in published_rows()[23:26]}
    sizes = dict(zip(COLUMNS, [6598, 3028, 1827, 1743, 500, 942, 5156], strict=True))

    def grades(columns):
        """Each record's column, with those right under H first and those right under U next."""
        hits = {c: [round(published[k][c] * sizes[c] / 100) for k in "HU"] for c in columns}
        counts = {c: np.diff([0, *hits[c], sizes[c]]) for c in columns}
        return [(grade, c) for grade in range(3) for c in columns for _ in range(counts[c][grade])]

    records, lines = [], []
    pairs = zip(grades(COLUMNS[1:4]), grades(COLUMNS[4:]), strict=True)
    for index, ((grade, level), (_, area)) in enumerate(pairs):
        side = {"area_small": 40, "area_medium": 100, "area_large": 200}[area]
        bbox = {"x": 300, "y": 300, "width": side, "height": side}
        records.append({"image_name": "a.jpg", "ref_exp": "a", "bbox": bbox, "level": level})
        hit = [300 - side / 2] * 2 + [300 + side / 2] * 2
        scores = [[0.9, 0.6], [0.6, 0.9], [0.4, 0.9]][grade]
        lines.append(json.dumps({"index": index, "boxes": [hit, MISS], "scores": scores}))
    (tmp_path / "annotations.json").write_text(json.dumps({"test": records}))
    (tmp_path / "mine.jsonl").write_text("\ufeff" + "\r\n\r\n".join(reversed(lines)), "utf-8")

    arguments = ["--data", tmp_path, "--predictions", tmp_path / "mine.jsonl", "--format", "json"]
    h, _, u, *others = json.loads(run("skvg_jax.evaluate", *arguments, "--published"))
    assert [row["method"].endswith("(published)") for row in others] == [True] * 5
    assert [h[c] for c in COLUMNS] == [72.57, 84.08, 65.52, 59.95, 70.00, 71.02, 73.10]
    assert [u[c] for c in COLUMNS] == [77.31, 86.59, 71.59, 67.18, 72.60, 76.96, 77.83]
    assert h["queries"] == sizes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"index": 0}, "index 0 is already on line 1"),
        ({"index": 2}, "index 2 is not among"),
        ({"index": -1}, "index -1 is not among"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.9]]}, "fractions of the image"),
        ({"boxes": [[50, 50, 10, 10]]}, "ends before it starts"),
        ({"boxes": [[0, 0, 10**400, 1]]}, "ordinary numbers"),
        ({"scores": [0.5, 0.5]}, "for each score"),
        ({"scores": [float("nan")]}, "not finite"),
        ({"version": 3}, "newer skvg-jax"),
    ],
)
def test_a_faulty_prediction_is_refused_by_line(tmp_path, line, message):
    good = {"index": 0, "boxes": [HIT], "scores": [1]}
    path = epath.Path(tmp_path / "p.jsonl")
    path.write_text(f"{json.dumps(good)}\n\n{json.dumps(good | {'index': 1} | line)}")
    records = [Record(0, box=TARGET), Record(1, box=TARGET)]
    with pytest.raises(UserError, match=f"line 3: .*{message}"):
        read_predictions(path, "test", records, lambda images: np.full((len(images), 2), np.inf))


def test_a_name_stays_text_in_every_format():
    name = '=a|b_&%\\,"c"'
    rows = score_rows([Record(0, box=TARGET)], {}, Label(name), ["-"])
    assert r"=a\textbar{}b\_\&\%\textbackslash{}," in format_table(rows, "latex")
    assert r"=a\|b_&%\\," in format_table(rows, "markdown")
    [line] = csv.DictReader(io.StringIO(format_table(rows, "csv")))
    assert (line["method"], line["criterion"], line["queries_overall"]) == (f"'{name}", "-", "1")
    assert json.loads(format_table(rows, "json"))[0]["method"] == name


def test_published_rows_are_marked():
    rows = score_rows([Record(0, box=TARGET)], {}, Label("KeViLI", "trained", "Q+K"), ["-"])
    ours, twin, *others = beside_published(rows)
    assert (ours.label.method, ours.percent["overall"]) == ("KeViLI", 0)
    assert (twin.label.method, twin.percent["overall"]) == ("KeViLI (published)", 30.01)
    assert [row.percent["overall"] for row in others] == [25.28, 25.24, 26.08, 16.3, 36.68]
