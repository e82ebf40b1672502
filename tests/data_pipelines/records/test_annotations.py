"""Annotation files as users save them, and their mistakes."""

import json
import math
import subprocess
import sys

import pytest

from data_pipelines.errors import UserError
from data_pipelines.records.annotations import Record, area_of, problems_of, read_annotations
from data_pipelines.records.source import open_source
from tests.commands import ROOT
from tests.datasets import BOX, STORY, bbox, files_of, record, write_folder

QUERY = "Zoë’s 朋友"
CLEAN = {"train": [record(), record(ref_exp=QUERY)], "val": [record()], "test": [record()]}
FIRST = Record(0, "images/a.png", STORY, "the pilot", BOX, "hard")
SECOND = Record(1, "images/a.png", STORY, QUERY, BOX, "hard")
EXPECTED = {"train": [FIRST, SECOND], "val": [FIRST], "test": [FIRST]}
TAGGED = [entry | {"split": split} for split, entries in CLEAN.items() for entry in entries]


def whole(value):
    return json.dumps(value, indent=1, ensure_ascii=False)


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def changed(**changes):
    return whole({split: [e | changes for e in entries] for split, entries in CLEAN.items()})


def from_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n\r\n")


def read_texts(folder, texts, encoding="utf-8"):
    write_folder(folder, {name: text.encode(encoding) for name, text in texts.items()})
    return read_annotations(open_source(str(folder)), "auto")


def read(folder, entries, box_format="auto"):
    write_folder(folder, files_of({"test": entries}))
    return read_annotations(open_source(str(folder)), box_format)["test"]


ORDINARY = {
    "clean": {"annotations.json": whole(CLEAN)},
    "escaped text": {"annotations.json": json.dumps(CLEAN)},
    "mark, CRLF and blank lines": {"annotations.json": from_windows(whole(CLEAN))},
    "extra keys": {"annotations.json": changed(id=7, notes={"by": None})},
    "extra sections": {"annotations.json": whole(CLEAN | {"info": {}, "licences": [{"id": 1}]})},
    "quoted numbers": {"annotations.json": changed(bbox=bbox("40", "25.0", " 40", "3e1"))},
    "capital levels": {"annotations.json": changed(level=" HARD")},
    "typed levels": {"annotations.json": changed(level="ｈａｒｄ.")},
    "padded names": {"annotations.json": changed(image_name=".\\a.png ")},
    "one list": {"annotations.json": whole(TAGGED)},
    "JSON Lines": {"annotations.jsonl": lines(TAGGED)},
    "JSON Lines from Windows": {"annotations.jsonl": from_windows(lines(TAGGED))},
    "an array named as lines": {"annotations.jsonl": whole(TAGGED)},
    "lines named as one value": {"annotations.json": lines(TAGGED)},
    "indented and joined": {"annotations.jsonl": "".join(from_windows(whole(e)) for e in TAGGED)},
    "one file a split": {
        "train.jsonl": lines(CLEAN["train"]),
        "validation.json": whole(CLEAN["val"]),
        "Test.JSON": whole({"test": CLEAN["test"]}),
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_files_read_as_clean_ones(tmp_path, form, encoding):
    assert read_texts(tmp_path, ORDINARY[form], encoding) == EXPECTED


def test_a_legacy_encoding_is_refused_by_line(tmp_path):
    with pytest.raises(UserError, match=r"test\.jsonl, line 2, is not Unicode"):
        read_texts(tmp_path, {"test.jsonl": lines([record(), record(ref_exp="Zoë")])}, "cp1252")


@pytest.mark.parametrize("others", [{}, {"val": [], "test": None}])
def test_val_and_test_may_be_missing(tmp_path, others):
    text = whole({"train": CLEAN["train"], **others})
    assert read_texts(tmp_path, {"annotations.json": text}) == {"train": [FIRST, SECOND]}
    with pytest.raises(UserError, match="no test split; it has train"):
        read_annotations(open_source(str(tmp_path)), "auto", only="test")


def test_story_and_level_are_optional(tmp_path):
    bare = {"image_name": "a.png", "ref_exp": "the pilot", "bbox": bbox()}
    records = read(tmp_path, [bare, record(knowledge=None, level="")])
    assert records == [Record(index, "images/a.png", "", "the pilot", BOX) for index in (0, 1)]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ({"notes.json": "{}"}, "has no annotations.json"),
        ({"annotations.json": "{}"}, "has no records"),
        ({"annotations.json": whole(CLEAN)[:-9]}, "not valid JSON"),
        ({"annotations.json": '{"test": [], "test": []}'}, "'test' twice"),
        ({"annotations.json": "[" * 101 + "]" * 101}, "limit of 100 levels"),
        ({"annotations.json": "[" * 100_000}, "limit of 100 levels"),
        ({"train.jsonl": lines([record()]) + "\n{\n"}, "line 3"),
        ({"annotations.jsonl": lines([TAGGED[0], record()])}, 'line 2, needs a "split"'),
        ({"annotations.json": whole(CLEAN | {"dev": [record()]})}, 'records under "dev"'),
        ({"annotations.json": whole({"train": record()})}, "must be a list"),
        ({"annotations.json": whole(CLEAN | {"validation": [record()]})}, "val split .* twice"),
        ({"annotations.json": whole(CLEAN), "test.jsonl": lines([record()])}, "test .* twice"),
        ({"one/train.json": "[]", "two/train.json": "[]"}, "several datasets"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_refused(tmp_path, texts, cause):
    with pytest.raises(UserError, match=cause):
        read_texts(tmp_path, texts)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"level": "easy"}, "image_name is missing or empty; ref_exp is missing or empty; bbox"),
        ("a.png", "not a JSON object"),
        (record(ref_exp=" "), "ref_exp is missing or empty"),
        (record(knowledge=["one", "two"]), "knowledge is not text"),
        (record(bbox=[40, 25, 40, 30]), "bbox needs the numbers"),
        (record(bbox=bbox(x="40,5")), "bbox needs the numbers"),
        (record(bbox=bbox(x=10**400)), "bbox needs the numbers"),
        (record(bbox=bbox(x=math.nan)), "not finite"),
        (record(bbox=bbox(width="inf")), "not finite"),
        (record(bbox=bbox(width=0)), "empty"),
        (record(bbox=bbox(height=-3)), "empty"),
        (record(bbox=bbox(width=1e-300)), "empty"),
        (record(bbox=bbox(0.5, 0.5, 0.2, 0.2)), "in fractions, but the others are in pixels"),
        (record(ref_exp="a " * 65), "the query has 65 tokens; the limit is 64"),
        (record(knowledge="a " * 441), "the story has 441 tokens; the limit is 440"),
        (record(knowledge="a" * 10**6), "1000000 characters"),
        *(
            (record(name), "reaches outside")
            for name in ("../a.png", "x/../../a.png", "..\\a.png", "/a.png", "C:\\a.png")
        ),
    ],
)
def test_an_invalid_record_is_named_by_split_and_index(tmp_path, entry, cause):
    [problem] = problems_of({"test": read(tmp_path, [record(), entry, record()])})
    assert problem.startswith("test[1]: ")
    assert cause in problem


def test_text_at_the_limits_is_kept_whole(tmp_path):
    [found] = read(tmp_path, [record(ref_exp="a " * 64, knowledge="b " * 440)])
    assert (found.query, found.story, found.problem) == ("a " * 64, "b " * 440, None)


@pytest.mark.parametrize(
    ("box_format", "box", "tried", "cause"),
    [
        ("corner", bbox(0, 16, 48, 32), "auto", "top-left corner"),
        ("centre_fraction", bbox(0.25, 0.5, 0.5, 0.5), "auto", "fractions"),
        ("corner_fraction", bbox(0, 0.25, 0.5, 0.5), "auto", "fractions"),
        ("corner_fraction", bbox(0, 0.25, 0.5, 0.5), "corner", "fractions"),
    ],
)
def test_another_box_format_is_named_and_then_read(tmp_path, box_format, box, tried, cause):
    entries = [record(bbox=box)] * 5
    with pytest.raises(UserError, match=rf"{cause}.*Pass --box_format {box_format}\b"):
        read(tmp_path, entries, tried)
    assert {found.box for found in read(tmp_path, entries, box_format)} == {(0, 16, 48, 48)}


def test_overhanging_boxes_are_kept_as_they_are(tmp_path):
    assert read(tmp_path, [record(bbox=bbox(18, 14))] * 5)[0].box == (-2, -1, 38, 29)
    assert read(tmp_path, [record(bbox=bbox(0, 0))] * 5, "centre")[0].box == (-20, -15, 20, 15)


def test_fractions_of_a_missing_image_are_a_problem(tmp_path):
    [found] = read(tmp_path, [record("b.png", bbox=bbox(0.5, 0.5, 0.2, 0.2))], "centre_fraction")
    assert "images/b.png is missing" in found.problem


def test_an_unknown_box_format_lists_the_known_ones(tmp_path):
    with pytest.raises(UserError, match="corner_fraction"):
        read(tmp_path, [record()], "xywh")


def test_areas_change_at_64_and_128_wherever_the_box_lies():
    sides = {0: None, 63.99: "small", 64: "medium", 127.99: "medium", 128: "large"}
    for x in (0, 0.1, 100.7, 1000.3):
        assert {side: area_of((x, x, x + side, x + side)) for side in sides} == sides


@pytest.mark.slow
def test_scoring_and_help_import_nothing_heavy():
    modules = ("records.annotations", "prepare", "statistics", "from_label_studio", "from_refcoco")
    imports = "".join(f"import data_pipelines.{module}; " for module in modules)
    code = f"{imports}import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"PIL", "jax", "matplotlib", "spacy", "tensorflow_datasets"} & set(loaded)
