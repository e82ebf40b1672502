"""`predict`, the Python API and the report, on trained runs."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import skvg_jax
from data_pipelines.dataset.cache import prepare, source_of
from data_pipelines.errors import UserError
from skvg_jax import export, train
from skvg_jax.config import load_config
from skvg_jax.inference import exports
from skvg_jax.inference.requests import read_requests
from skvg_jax.scoring.report import highlighted
from tests.commands import call, refusal, run
from tests.runs import best_boxes, reference_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("predict")]


@pytest.fixture(scope="module")
def scene():
    """The first test scene's photo, first story, and that story's queries."""
    config = load_config("tests/tiny.py").data
    first = prepare(config).split("test").scenes[0]
    story = first.stories[0]
    return (
        Path(source_of(config).name, first.image_name),
        story.text,
        [q.text for q in story.queries],
    )


@pytest.mark.parametrize("model", ["kevili", "levilm"])
def test_every_form_of_photo_gives_evaluates_boxes(model, scene, monkeypatch):
    folder, _ = reference_run(model)
    photo, story, queries = scene
    grounder = skvg_jax.Grounder(workdir=folder)
    expected = best_boxes(folder / "predictions.jsonl")[:5]
    file = io.BytesIO(content := photo.read_bytes())
    for form in (photo, content, file, file, Image.open(photo), np.asarray(Image.open(photo))):
        found = grounder(form, story, queries)
        np.testing.assert_allclose([g.box for g in found], expected, atol=0.05)
    monkeypatch.setattr(grounder._method, "see", None)  # so a further query must reuse the features
    assert grounder(photo, story, queries[3]).box == pytest.approx(found[3].box, abs=0.05)
    with pytest.raises(UserError, match="uint8"):
        grounder(np.zeros((3, 8, 8)), story, "Anna")


def test_an_export_answers_as_its_run_from_a_folder_or_the_hub(scene, tmp_path, monkeypatch):
    folder, _ = reference_run("kevili")
    call(export, "--workdir", folder, "--out", out := tmp_path / "small")
    names = {"README.md", "config.json", "model.safetensors", "tokenizer.json"}
    assert {path.name for path in out.iterdir()} == names
    monkeypatch.setattr(exports, "model_file", lambda name, file: out / file)
    for workdir in (out, "someone/model"):
        found = skvg_jax.Grounder(workdir=workdir)(*scene)
        expected = best_boxes(folder / "predictions.jsonl")[:5]
        np.testing.assert_allclose([g.box for g in found], expected, atol=0.05)
    with pytest.raises(UserError, match="is an export"):
        call(train, "--workdir", out)
    config = out / "config.json"
    config.write_text(config.read_text().replace('"kevili"', '"os.path"'))
    with pytest.raises(UserError, match="names code"):
        skvg_jax.Grounder(workdir="someone/model")


def test_the_top_boxes_come_best_first_and_as_detections(scene):
    photo, story, queries = scene
    grounder = skvg_jax.Grounder(workdir=reference_run("levilm")[0])
    found = grounder(photo, story, queries[0], top_k=2)
    detections = found.to_detections()
    assert detections["boxes"].shape == (2, 4) and (np.diff(detections["scores"]) <= 0).all()
    np.testing.assert_allclose(detections["boxes"][0], found.box, rtol=1e-6)
    with pytest.raises(UserError, match="needs a query"):
        grounder(photo, story)


def test_levilm_scores_each_mention(scene):
    grounder = skvg_jax.Grounder(workdir=reference_run("levilm")[0])
    story = "Anna wears red. She owns the blue ball."
    clues = grounder(scene[0], story, "Anna").evidence
    assert [clue.span and story[slice(*clue.span)] for clue in clues] == [None, "Anna", "She"]
    assert all(0 < clue.score < 1 for clue in clues)


def test_the_command_answers_flags_and_a_file_alike_and_draws(scene, tmp_path):
    photo, story, queries = scene
    command = ["skvg_jax.predict", "--workdir", reference_run("kevili")[0]]
    flags = [
        "--image",
        photo,
        "--story",
        story,
        "--query",
        *queries[:2],
        "--out",
        tmp_path / "a.png",
    ]
    answers = run(*command, *flags)
    assert [json.loads(line)["query"] for line in answers.splitlines()] == queries[:2]
    assert np.any(np.asarray(Image.open(tmp_path / "a.png")) != np.asarray(Image.open(photo)))
    request = {"image": str(photo), "story": story, "query": queries[:2]}
    (tmp_path / "requests.jsonl").write_text(json.dumps(request))
    assert run(*command, "--requests", tmp_path / "requests.jsonl") == answers
    assert "would overwrite" in refusal(*command, *flags[:-1], photo)


def test_faulty_requests_are_all_named_before_any_work(scene, tmp_path):
    good = {"image": str(scene[0]), "story": "", "query": "Anna"}
    changes = [{}, {"image": "gone.jpg"}, {"query": " "}, {"story": "a " * 441}, {"query": 7}]
    (tmp_path / "r.jsonl").write_text("\n".join(json.dumps(good | change) for change in changes))
    with pytest.raises(UserError) as refused:
        read_requests(tmp_path / "r.jsonl")
    assert re.findall(r"line (\d)", str(refused.value)) == ["2", "3", "4", "5"]


def test_a_runs_saved_predictions_score_as_the_run_does(tmp_path):
    folder, table = reference_run("kevili")
    saved, page = tmp_path / "saved.jsonl", tmp_path / "report.html"
    assert (
        run("skvg_jax.evaluate", "--workdir", folder, "--save_predictions", saved, "--report", page)
        == table
    )
    data = source_of(load_config("tests/tiny.py").data).name
    rescored = run("skvg_jax.evaluate", "--predictions", saved, "--data", data)
    assert re.findall(r"\d+\.\d\d", rescored) == re.findall(r"\d+\.\d\d", table)
    assert page.read_text().count("<article") == 70 and "Training curves" in page.read_text()


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (40, 40)).save(tmp_path / "images" / "a.png")
    record = {"image_name": "a.png", "knowledge": "Zoë <b>&amp;", "ref_exp": "</h3><script>"}
    record |= {"bbox": {"x": 20, "y": 20, "width": 10, "height": 10}, "level": "hard"}
    (tmp_path / "annotations.json").write_text(json.dumps({"test": [record, record]}))
    (tmp_path / "p.jsonl").write_text('{"index": 0, "boxes": [[15, 15, 25, 25]], "scores": [1]}')
    flags = [
        "--predictions",
        tmp_path / "p.jsonl",
        "--data",
        tmp_path,
        "--report",
        tmp_path / "r.html",
    ]
    run("skvg_jax.evaluate", *flags)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Zoë &lt;b&gt;&amp;amp;" in page and page.count("<script>") == 1
    assert re.findall(r'data-level="(\w+)" data-outcome="(\w+)"', page) == [
        ("hard", "right"),
        ("hard", "wrong"),
    ]
    assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:src|href)="([^"]*)', page))


def test_overlapping_spans_are_highlighted_once():
    pieces = highlighted("abcdef", [(1, 3), (2, 4)])
    assert "".join(text.upper() if marked else text for text, marked in pieces) == "aBCDef"
