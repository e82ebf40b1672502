"""Cast with its real reader, on a drawn scene whose contents its eyes know."""

import copy
import io
import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from data_pipelines.errors import UserError
from skvg_jax import Grounder, predict
from skvg_jax.models.cast import fit
from skvg_jax.models.cast.weights import load_weights, without_stages
from tests.commands import ROOT, call
from tests.datasets import bbox, encoded, files_of, record, red_boxes, write_folder
from tests.drawn_cast import (
    HAT,
    LEFT,
    LEFT_CUP,
    MIDDLE,
    RIGHT,
    RIGHT_CUP,
    SIZE,
    ask,
    drawn,
    knowing_eyes,
    load,
)

STORY = (
    "The man on the left is Jake, who won the race. His sister Mia wears a blue shirt. "
    "Mia's son Tom, in a hat, is a baker. Tom's father stayed at home."
)
README = (ROOT / "README.md").read_text()
KINDS_OF_TEXT = {
    "relations": [
        (STORY, "Jake", LEFT),
        (STORY, "Jake's sister", RIGHT),
        (STORY, "Tom's mother", RIGHT),
        (STORY, "The champion", LEFT),
        (STORY, "the child of the winner's sister", MIDDLE),
    ],
    "things": [(STORY, "Jake's cup", LEFT_CUP), (STORY, "Tom's hat", HAT)],
    "negation": [
        ("", "the man without a hat", LEFT),
        ("", "the man who is not wearing red", MIDDLE),
        ("Two men came. Sam is the one with no hat.", "Sam", LEFT),
        ("Greg is in red, and Ian is in green.", "the man who is not Greg", MIDDLE),
    ],
    "letter case": [
        (STORY.upper(), "Mia's son", MIDDLE),
        (STORY.lower(), "jake's sister.", RIGHT),
        (STORY, "THE CUP IN MIA’S HAND", RIGHT_CUP),
    ],
    "lists": [
        ("From left: Kim Ode, Sam Lee and Robin Hart.", "Robin Hart", RIGHT),
        ("L-R: Kim, Sam, Robin", "Sam", MIDDLE),
        ("From right, Kim, Sam and Robin at the fair.", "Robin", LEFT),
        ("Back row, left to right: Kim, Sam, Robin.", "Kim", LEFT),
        ("Robin (second from left) opens the fair.", "Robin", MIDDLE),
    ],
    "first person": [
        ("That's me in the green, with my dad in red.", "me", MIDDLE),
        ("I am wearing blue. My brother has the hat on.", "the writer's brother", MIDDLE),
    ],
    "comparisons": [("Two brothers. Sam is the taller one.", "Sam", LEFT)],
    "places": [
        ("Mark wears a hat. Robin stands to the right of him.", "Robin", RIGHT),
        ("Mark wears a hat. Robin stands to the left of him.", "Robin", LEFT),
        ("Kim is in red and Sam is in blue. Robin is between Kim and Sam.", "Robin", MIDDLE),
    ],
    "several names": [
        (
            "Dr. Amina Rao, in blue, greets Paul, in red. Mina, as friends call her, is a vet.",
            "the vet",
            RIGHT,
        )
    ],
    "questions": [(STORY, "Who bakes bread?", MIDDLE), (STORY, "Which one came first?", LEFT)],
    "no story": [
        ("", "the person in a green shirt", MIDDLE),
        ("", "the mug on the right", RIGHT_CUP),
        ("", "the cup next to the woman", RIGHT_CUP),
    ],
}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cast")]


@pytest.fixture(scope="module")
def model():
    return load()


def without(model, stage):
    model = copy.copy(model)
    model.weights = without_stages(model.weights, [stage])
    return model


@pytest.mark.parametrize(
    ("story", "query", "box"),
    [
        pytest.param(*case, id=f"{kind}-{number}")
        for kind, cases in KINDS_OF_TEXT.items()
        for number, case in enumerate(cases)
    ],
)
def test_answers(model, story, query, box):
    [answer] = ask(model, story, query)
    assert drawn(answer.boxes[0]) == box
    assert answer.scores.sum() < 1 + 1e-5 and not answer.several


@pytest.mark.parametrize(
    ("story", "query", "boxes"),
    [
        (STORY, "Jake and Mia", {LEFT, RIGHT}),
        (STORY, "the two men", {LEFT, MIDDLE}),
        ("", "all the cups", {LEFT_CUP, RIGHT_CUP}),
        ("", "the woman and the white cup", {RIGHT, LEFT_CUP}),
    ],
)
def test_a_plural_query_gets_every_box(model, story, query, boxes):
    [answer] = ask(model, story, query)
    assert {drawn(answer.boxes[place]) for place in answer.several} == boxes


@pytest.mark.parametrize(
    ("story", "query", "why"),
    [
        (STORY, "Tom's father", "the story does not put"),
        (STORY, "Jake's umbrella", "fits"),
        ("", "a giraffe", "fits"),
    ],
)
def test_what_is_not_there_gets_no_box(model, story, query, why):
    [answer] = ask(model, story, query)
    assert not len(answer.boxes)
    assert "not in the picture" in answer.evidence[-1].text and why in answer.evidence[-1].text


def test_a_person_without_clues_is_found_by_elimination(model):
    story = "Three friends pose. Kim wears a hat. Sam is in a blue shirt. The other one is Robin."
    [answer] = ask(model, story, "Robin")
    assert {name: drawn(box) for name, box in answer.cast.items()} == {
        "Kim": MIDDLE,
        "Sam": RIGHT,
        "Robin": LEFT,
    }
    assert "Others (Kim, Sam)" in answer.evidence[-2].text
    assert ask(without(model, "joint"), story, "Robin")[0].scores[0] < answer.scores[0] - 0.2


def test_with_no_query_the_command_places_the_whole_cast(monkeypatch):
    knowing_eyes(monkeypatch)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(encoded(Image.new("L", SIZE)))))
    line = json.loads(call(predict, "--image", "-", "--story", STORY))
    cast = {name: drawn(box) for name, box in line["cast"].items()}
    assert cast == {"Jake": LEFT, "Mia": RIGHT, "Tom": MIDDLE}
    assert [STORY[slice(*span)] for span in line["mentions"]["Mia"]] == ["sister", "Mia", "Mia"]


def test_people_go_by_their_names_in_a_story_with_no_capitals(model):
    story = "the woman on the left is my sister greta. the tall man in the middle is omar"
    cast = model.cast(model.see(Image.new("RGB", SIZE), SIZE), story).cast
    assert cast.keys() >= {"greta", "omar"}


def test_evidence_is_what_was_used(model):
    def quoted(model):
        [answer] = ask(model, STORY, "The champion")
        return [STORY[slice(*clue.span)] for clue in answer.evidence if clue.span]

    assert quoted(model)[0] == "Jake" and "on the left" in quoted(model)
    assert "on the left" not in quoted(without(without(model, "position"), "bearing"))


def test_an_answer_ignores_the_other_queries(model):
    [alone] = ask(model, STORY, "The champion")
    *_, last = ask(model, STORY, "Mia's cup", "the man in a hat", "The champion")
    np.testing.assert_array_equal(alone.scores, last.scores)


def test_odd_texts_get_answers(model):
    names = ("Ab", "Ed", "Im", "Ol", "Ul", "Ak", "Et", "Ip", "Um", "Ax")
    crowd = " ".join(f"{name}a, left, waves at {name}o." for name in names)
    for text in ("", "... , and , who", crowd, "</s> İß 🙂\n\n\t<mask>"):
        nothing, *others = ask(model, text, "?", "his", "of", "Rex's", "🙂 2", "the one " * 30)
        assert len(nothing.boxes) == 0
        assert all(np.isfinite(answer.scores).all() for answer in others)


def test_a_story_longer_than_robertas_positions_is_read_to_its_end(model):
    [answer] = ask(model, "It drizzled on Llanfairfechan. " * 60 + STORY, "Jake's sister")
    assert drawn(answer.boxes[0]) == RIGHT
    with pytest.raises(UserError, match="limit is 1024"):
        ask(model, "🙂" * 600, "Jake")


def test_fitting_learns_whose_left_is_meant(tmp_path, monkeypatch):
    """Boxes that take "his left" as the viewer's turn that weight round."""
    knowing_eyes(monkeypatch)
    story = "Mark wears a hat. Robin stands on his left."
    x1, y1, x2, y2 = np.array(LEFT) * np.tile(SIZE, 2)
    box = bbox((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
    images = {f"{shade}.png": encoded(Image.new("L", SIZE, shade)) for shade in (0, 99)}
    records = [record(name, knowledge=story, ref_exp="Robin", bbox=box) for name in images] * 40
    records.append(record("0.png", knowledge=STORY, ref_exp="Tom's father", bbox=None))
    data = write_folder(tmp_path / "data", files_of({"train": records}, images))
    out = tmp_path / "weights.json"
    printed = call(fit, "--data", data, "--box_format", "centre", "--out", out, "--folds", 2)
    assert "Accuracy as fitted: 100.0%" in printed
    assert load_weights("")["relation/own side"] > 0
    assert json.loads(out.read_text())["weights"]["relation/own side"] < 0


def test_nothing_is_fitted_on_a_test_split(tmp_path):
    data, _ = red_boxes(tmp_path / "data", testa=2, testb=2)
    with pytest.raises(UserError, match="train or val split"):
        call(fit, "--data", data, "--out", tmp_path / "weights.json")


def test_the_real_eyes_find_a_drawn_shape_and_no_people():
    image = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(image).ellipse((100, 150, 260, 310), "red")
    ImageDraw.Draw(image).ellipse((600, 100, 760, 260), "blue")
    ball, person = Grounder()(image, STORY, ["the blue ball", "Mia"])
    np.testing.assert_allclose(ball.box, (600, 100, 760, 260), atol=15)
    assert ball.boxes == (ball.box,)
    assert (person.box, person.boxes, person.score) == (None, (), 0)


def test_the_readmes_example_and_things_that_coco_does_not_name():
    command = re.search(r"python -m skvg_jax.predict.*?(?=\n```)", README, re.S)[0]
    flags = shlex.split(command.replace("\\\n", ""))[3:]
    flags[flags.index("--image") + 1] = ROOT / "docs/grace_hopper.jpg"
    del flags[flags.index("--out") : flags.index("--out") + 2]
    printed = call(predict, *flags, "her glasses", "a guitar")
    person, cap, husband, glasses, guitar = (json.loads(x)["box"] for x in printed.splitlines())
    np.testing.assert_allclose([person, cap], [(5, 30, 510, 598), (147, 18, 375, 187)], atol=25)
    assert 150 < glasses[1] < glasses[3] < 250 and husband is guitar is None


def test_cast_imports_no_heavy_library():
    heavy = "{'torch', 'transformers', 'spacy', 'tensorflow'}"
    code = f"import sys, skvg_jax.models.cast; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
