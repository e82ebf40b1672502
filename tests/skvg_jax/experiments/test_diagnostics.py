"""The table by kind of generated query, and learning curves."""

import json
import re
from collections import Counter

import pytest

from data_pipelines.dataset.cache import source_of
from data_pipelines.errors import UserError
from skvg_jax import curves, evaluate
from skvg_jax.config import load_config
from tests.commands import call
from tests.datasets import write_answers

RELATIONAL = ("owner", "one_hop", "two_hops")


@pytest.fixture(scope="module")
def varied():
    config = load_config("relations").data
    config.generated = (1, 1, 150)
    folder = source_of(config).location
    return folder, json.loads((folder / "annotations.json").read_text())["test"]


def corners(bbox):
    x, y, width, height = bbox.values()
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def test_the_table_by_kind_has_the_best_guess(varied, tmp_path):
    folder, records = varied
    boxes = [corners(r["bbox"]) if r["kind"] != "two_hops" else (0, 0, 9, 9) for r in records]
    flags = "--predictions", write_answers(tmp_path / "p.jsonl", boxes), "--data", folder
    rows = json.loads(call(evaluate, *flags, "--by", "kind", "--format", "json"))
    assert {row["group"]: (row["overall"], row["best_guess"]) for row in rows} == {
        **dict.fromkeys(("colour", "name", "role"), (100, 100)),
        **dict.fromkeys(("owner", "one_hop"), (100, 33.33)),
        "two_hops": (0, 33.33),
    }


def test_neither_order_nor_place_gives_a_relation_away(varied):
    folder, records = varied
    links = map(json.loads, (folder / "links.jsonl").read_text().splitlines())
    mentions = [link["mentions"] for link in links if link["split"] == "test"]
    ranks, cells = Counter(), Counter()
    for record, spans in zip(records, mentions, strict=True):
        if record["kind"] in RELATIONAL:
            word = re.search("friend|cousin|servant|ball|box|kite", record["ref_exp"])[0]
            places = [match.span() for match in re.finditer(word, record["knowledge"])]
            assert len(places) == 3
            ranks.update(rank for rank, place in enumerate(places) if list(place) in spans)
            cells[record["bbox"]["x"] // 160, record["bbox"]["y"] // 160] += 1
    assert ranks.total() == cells.total()
    assert max(ranks.values()) < 0.38 * ranks.total()
    assert max(cells.values()) < 0.16 * cells.total()


def test_curves_name_each_run_and_refuse_an_empty_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a$b$", "second"):
        (tmp_path / name).mkdir()
        lines = ({"step": n, "loss": 1 / n, "val_accuracy": n} for n in (1, 2))
        (tmp_path / name / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    call(curves, "--workdir", "a$b$", "second", "--out", "curves.svg")
    assert {"a$b$", "second"} <= set(
        re.findall("<!-- (.*) -->", (tmp_path / "curves.svg").read_text())
    )
    with pytest.raises(UserError, match=r"third has no metrics\.jsonl"):
        call(curves, "--workdir", "third", "--out", "curves.png")
