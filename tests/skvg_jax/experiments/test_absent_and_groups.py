"""Records whose target is not in the picture, and tables split by a key."""

import csv
import io
import json

import pytest

from data_pipelines.dataset.cache import prepare
from data_pipelines.dataset.counts import count_table
from data_pipelines.errors import UserError
from skvg_jax import evaluate
from tests.commands import call
from tests.datasets import BOX, config_for, files_of, record, write_folder

WRONG = (0, 0, 9, 9)
# A record, and the boxes and scores that answer it.
CASES = [
    (record(style="news"), [BOX], [0.9]),
    (record(style="news"), [], []),
    (record(style="=chat|"), [WRONG, BOX], [0.9, 0.8]),
    (record(), [BOX], [0.9]),
    (record(style="news", bbox=None), [], []),
    (record(style="news", bbox=None, level="absent"), [BOX], [0.2]),
    (record(style="=chat|", bbox=None), [BOX], [0.9]),
    (record(style="=chat|", bbox=None), None, None),
]


@pytest.fixture
def arguments(tmp_path):
    data = write_folder(tmp_path / "data", files_of({"test": [case[0] for case in CASES]}))
    lines = (
        json.dumps({"index": index, "boxes": boxes, "scores": scores}) + "\n"
        for index, (_, boxes, scores) in enumerate(CASES)
        if boxes is not None
    )
    (tmp_path / "p.jsonl").write_text("".join(lines))
    return "--data", data, "--predictions", tmp_path / "p.jsonl"


def table(*arguments):
    return json.loads(call(evaluate, *arguments, "--format", "json"))


def test_absent_targets_have_their_own_column_and_are_in_no_other(arguments):
    h, r, u = table(*arguments)
    assert [(row["overall"], row["absent"]) for row in (h, r, u)] == [
        (50, 25),
        (62.5, 50),
        (75, 50),
    ]
    assert (h["queries"]["overall"], h["queries"]["hard"], h["queries"]["absent"]) == (4, 4, 4)
    assert h["unanswered"] == 1 and "level_absent" not in h


def test_a_record_with_no_bbox_key_is_still_invalid(tmp_path):
    lacking = {key: value for key, value in record().items() if key != "bbox"}
    data = write_folder(tmp_path / "data", files_of({"test": [lacking]}))
    with pytest.raises(UserError, match="bbox needs"):
        prepare(config_for(data))


def test_a_method_is_asked_about_absent_targets_but_not_told(arguments, tmp_path):
    data = prepare(config_for(arguments[1]))
    assert len(list(data.split("test").blind.scenes[0].queries())) == len(CASES)
    assert not any(record.absent for record in data.split("test").blind.records)
    assert len(list(data.split("test").without_absent().scenes[0].queries())) == 4
    assert "absent" in count_table(data.splits)
    call(evaluate, *arguments, "--report", tmp_path / "report.html")
    assert "absent, right" in (tmp_path / "report.html").read_text()


def test_by_gives_a_row_for_each_value(arguments):
    rows = [row for row in table(*arguments, "--by", "style") if row["criterion"] == "H"]
    found = {row["group"]: (row["overall"], row["absent"]) for row in rows}
    assert found == {"news": (50, 50), "=chat|": (0, 0), "-": (100, None)}


def test_a_group_stays_text_in_every_format(arguments):
    def printed(style):
        return call(evaluate, *arguments, "--by", "style", "--format", style)

    assert {row["group"] for row in csv.DictReader(io.StringIO(printed("csv")))} >= {"'=chat|"}
    assert r"=chat\|" in printed("markdown") and r"=chat\textbar{}" in printed("latex")


def test_an_unknown_key_is_refused_with_those_that_exist(arguments):
    with pytest.raises(UserError, match=r"'stile'.*style"):
        table(*arguments, "--by", "stile")
