"""Any input to one of our readers gives a result or a `UserError`.

`--hypothesis-profile=long` fuzzes them for some minutes.
"""

import contextlib
import copy
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.errors import UserError
from data_pipelines.importers.label_studio import read_export
from data_pipelines.records.annotations import digest_of, read_annotations
from data_pipelines.records.source import open_source
from skvg_jax.inference.requests import read_requests
from skvg_jax.scoring.criteria import Label, score_rows
from skvg_jax.scoring.predictions import read_predictions
from skvg_jax.scoring.tables import format_table
from tests.commands import DATA
from tests.datasets import encoded, files_of, picture, record, write_folder

TEXT = st.text(st.characters(exclude_categories=()), max_size=8) | st.sampled_from(
    [
        "",
        "a.png",
        "..",
        "~",
        "a" * 300,
        "test",
        "nan",
        "corner",
        "xyxy_1000",
        "//[",
        "centre_percent",
    ]
)
NUMBER = st.integers() | st.floats() | st.sampled_from([0, 1, -1, 0.5, 1e308, 10**400])
VALUE = st.recursive(
    st.none() | st.booleans() | NUMBER | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def spoilt(draw, clean):
    """A clean file with up to three of its parts replaced or removed, and perhaps some bytes."""
    root = [copy.deepcopy(clean)]
    for _ in range(draw(st.integers(1, 3))):
        parent, key = root, 0
        while isinstance(node := parent[key], dict | list) and node and draw(st.integers(0, 9)):
            parent = node
            key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        parent[key] = draw(VALUE)
        if isinstance(parent, dict) and not draw(st.integers(0, 5)):
            del parent[key]
    content = json.dumps(root[0]).encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16"])))
    if draw(st.integers(0, 5)):
        return content
    place = draw(st.integers(0, len(content)))
    return content[:place] + draw(st.binary(max_size=4)) + content[place + 1 :]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    images = {"a.png": encoded(picture()), "plain.jpg": encoded(picture(size=(400, 300)))}
    return write_folder(tmp_path_factory.mktemp("readers"), files_of({}, images))


def records_in(folder, content):
    (folder / "annotations.json").write_bytes(content)
    source = open_source(str(folder))
    return source, read_annotations(source, "auto")


@given(spoilt({"box_format": None, "train": [record()], "test": [record(), record()]}))
def test_annotations(folder, content):
    with contextlib.suppress(UserError):
        for records in records_in(folder, content)[1].values():
            assert digest_of(records)
            assert all(r.problem or (r.query and r.box[2] > r.box[0]) for r in records)
            assert format_table(score_rows(records, {}, Label("m"), "H"), "markdown").encode()


LINE = {
    "boxes": [[20, 10, 60, 40]],
    "scores": [1],
    "version": 2,
    "split": "test",
    "box_format": None,
}


@given(spoilt([LINE | {"index": 0}, LINE | {"index": 1}]))
def test_predictions(folder, content):
    source, splits = records_in(folder, json.dumps({"test": [record()] * 2}).encode())
    (folder / "p").write_bytes(content)
    with contextlib.suppress(UserError):
        answers = read_predictions(folder / "p", "test", splits["test"], source.sizes)
        assert all(np.isfinite(answer.boxes).all() for answer in answers.values())
        assert (
            0 <= score_rows(splits["test"], answers, Label("m"), "H")[0].percent["overall"] <= 100
        )


@given(spoilt([{"image": "images/a.png", "story": "Ann waits.", "query": ["Ann", "it"]}]))
def test_requests(folder, content):
    (folder / "r").write_bytes(content)
    with contextlib.suppress(UserError):
        for request in read_requests(folder / "r").values():
            assert request.queries and " ".join([request.story, *request.queries]).encode()


TASKS = json.loads((DATA / "label_studio_export.json").read_bytes())
[RESULT] = (
    t["annotations"][0]["result"] for t in TASKS if t["data"]["image"].endswith("plain.jpg")
)


@given(spoilt([{"id": 1, "data": {"image": "plain.jpg"}, "annotations": [{"result": RESULT}]}]))
def test_label_studio_exports(folder, content):
    (folder / "e").write_bytes(content)
    with contextlib.suppress(UserError):
        for entries in read_export(folder / "e", folder / "images").entries.values():
            assert json.dumps(entries, allow_nan=False)
            assert all(entry["bbox"]["width"] >= 1 for entry in entries)
