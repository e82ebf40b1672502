"""Further columns, intervals, paired tests, seeds and LaTeX."""

import csv
import io
import json

import numpy as np
import pytest

from data_pipelines.errors import UserError
from data_pipelines.records.annotations import Record
from skvg_jax import evaluate
from skvg_jax.method import Answer
from skvg_jax.scoring.criteria import Label, score_rows
from skvg_jax.scoring.tables import format_table
from skvg_jax.scoring.uncertainty import against, over_seeds, with_intervals
from tests.commands import ROOT, call
from tests.datasets import red_boxes, write_answers

BOX, MISS = (0, 0, 10, 10), (20, 20, 30, 30)


def row(hits, per_image=1, name="A"):
    records = [Record(i, str(i // per_image), box=BOX, level="easy") for i in range(len(hits))]
    answers = {
        i: Answer(np.array([BOX if hit else MISS]), np.ones(1)) for i, hit in enumerate(hits)
    }
    return score_rows(records, answers, Label(name), ["H"])[0]


def test_further_columns():
    boxes, scores = np.array([BOX, (0, 0, 10, 6), MISS]), np.array([0.1, 0.8, 0.9])
    also = ["mean_iou", "iou_0.75", "recall_1", "recall_2"]
    rows = score_rows([Record(0, box=BOX)], {0: Answer(boxes, scores)}, Label(""), "HRU", also)
    figures = [[row.percent[column] for column in ["overall", *also]] for row in rows]
    np.testing.assert_allclose(
        figures, [[0, 0, 0, 0, 100], [50, 30, 0, 0, 100], [100, 60, 0, 0, 100]]
    )


def test_an_interval_is_as_wide_as_the_number_of_images_makes_it():
    hits = np.arange(100) % 2
    [alone], [copied] = with_intervals([row(hits)]), with_intervals([row(hits.repeat(10), 10)])
    normal = 50 + np.array([-1, 1]) * 1.96 * 5
    np.testing.assert_allclose(alone.intervals["overall"], normal, atol=1.3)
    np.testing.assert_allclose(copied.intervals["overall"], normal, atol=1.3)
    assert alone.intervals["hard"] is None
    assert with_intervals([row([1, 0], 2)])[0].intervals["overall"] is None


def test_a_paired_test_counts_images():
    """Five images that all differ one way: two of the 32 flips are as extreme."""
    base, same, better = against([row([0] * 20, 4), row([0] * 20, 4), row([1] * 20, 4)], 1)
    assert base.notes == {"difference": None, "p_value": None}
    assert same.notes == {"difference": 0, "p_value": 1}
    assert better.notes == {"difference": 100, "p_value": pytest.approx(2 / 32)}


def test_seeds_give_a_mean_and_a_spread_in_every_format():
    rows = [row([1, 1, 1, 0]), row([1, 0, 0, 0], name="B"), row([1, 0, 0, 0]), row([1, 1, 0, 0])]
    rows = with_intervals(over_seeds(rows))
    a, b = json.loads(format_table(rows, "json"))
    assert (a["overall"], a["spread"]["overall"], a["runs"]) == (50, 25, 3)
    assert b["spread"]["overall"] is None and b["intervals"]["overall"][0] == 0
    assert "50.00 ± 25.00 (" in format_table(rows, "markdown")
    line = next(csv.DictReader(io.StringIO(format_table(rows, "csv"))))
    assert [float(line[f"{end}_overall"]) for end in ("low", "high")] == a["intervals"]["overall"]


def test_latex_is_ready_for_a_paper():
    assert format_table([row([1, 0], name="A_1"), row([1, 1], name="B")], "latex").split("\n") == [
        r"\begin{tabular}{lllrrr}",
        r"\toprule",
        r" &  &  &  & \multicolumn{1}{c}{Difficulty} & \multicolumn{1}{c}{Area} \\",
        r"\cmidrule(lr){5-5}\cmidrule(lr){6-6}",
        r"ID & Method & Criterion & Overall & Easy & Small \\",
        r"\midrule",
        r"1 & A\_1 & H & 50.00 & 50.00 & 50.00 \\",
        r"2 & B & H & \textbf{100.00} & \textbf{100.00} & \textbf{100.00} \\",
        r"\midrule",
        r" & queries &  & 2 & 2 & 2 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_the_command_takes_one_sample_for_methods_and_files(tmp_path):
    data, corners = red_boxes(tmp_path / "data", test=6)
    flags = ["--data", data, "--format", "json", "--limit", 3]
    method = "--config", ROOT / "tests/red_finder.py"
    call(evaluate, *flags, *method, "--save_predictions", part := tmp_path / "part.jsonl")
    assert len(part.read_text().splitlines()) == 3
    files = "--predictions", part, "--predictions", write_answers(tmp_path / "p", corners["test"])
    rows = json.loads(call(evaluate, *flags, *files, "--intervals", "--against", 1))
    assert [(r["overall"], r["queries"]["overall"]) for r in rows] == [(100, 3)] * 2
    assert (rows[1]["intervals"]["overall"], rows[1]["p_value"]) == ([100, 100], 1)
    with pytest.raises(UserError, match="no column 'iou_75'"):
        call(evaluate, *flags, *method, "--also", "iou_75")
