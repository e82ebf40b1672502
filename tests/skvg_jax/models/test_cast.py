"""Cast's reasoning on drawn scenes, with a detector that knows what was drawn."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from configs.cast import get_config
from data_pipelines.errors import UserError
from data_pipelines.linguistics.analyser import Analyser
from data_pipelines.linguistics.reading import Reading
from data_pipelines.records.scenes import Query, Scene, Story
from skvg_jax.models import cast
from skvg_jax.models.cast import fit, fitting, method
from skvg_jax.models.cast.detector import PatchDetections
from skvg_jax.models.cast.portraits import portray
from skvg_jax.models.cast.weights import SHIPPED, column, load_weights, save_weights
from tests.commands import call
from tests.datasets import red_boxes

SIZE = (900, 450)
LEFT, MIDDLE, RIGHT = (0.05, 0.2, 0.25, 0.9), (0.4, 0.2, 0.6, 0.9), (0.75, 0.2, 0.95, 0.9)
LEFT_CUP, RIGHT_CUP = (0.2, 0.5, 0.26, 0.6), (0.72, 0.5, 0.78, 0.6)
HAT = (0.44, 0.2, 0.56, 0.28)
SHIRTS = {LEFT: "red", MIDDLE: "green", RIGHT: "blue"}
DRAWN = {
    LEFT: "person man",
    MIDDLE: "person man",
    RIGHT: "person woman",
    LEFT_CUP: "cup",
    RIGHT_CUP: "cup",
    HAT: "hat",
}
STORY = (
    "The man on the left is Jake, who won the race. His sister Mia wears a blue shirt. "
    "Mia's son Tom is a baker."
)

pytestmark = pytest.mark.slow


class KnowingDetector:
    """Finds a box for a phrase whose last word is among the box's labels."""

    def __init__(self, source, dtype):
        self.labels = [labels.split() for labels in DRAWN.values()] + [[]] * 20

    def detect(self, image):
        specks = [(x / 20, 0.0, x / 20 + 0.02, 0.04) for x in range(20)]
        return PatchDetections(np.array([*DRAWN, *specks]), np.zeros(0), np.zeros(0))

    def logits(self, detections, phrases):
        known = [[p.split()[-1] in labels for labels in self.labels] for p in phrases]
        floor = np.where(np.arange(len(self.labels)) < 3, -4.0, -8.0)
        return np.where(np.reshape(known, (-1, len(self.labels))), -0.5, floor)


def drawing():
    image = Image.new("RGB", SIZE, "white")
    for box, colour in SHIRTS.items():
        ImageDraw.Draw(image).rectangle(pixels(box).tolist(), colour)
    return image


def pixels(box):
    return np.array(box) * np.tile(SIZE, 2)


def load(**stages):
    config = get_config()
    config.model.stages.update(stages)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(method, "Detector", KnowingDetector)
        return cast.load(config)


@pytest.fixture(scope="module")
def analyser():
    return Analyser("rules", "en_core_web_sm")


@pytest.fixture(scope="module")
def model():
    return load()


@pytest.fixture(scope="module")
def story_of(analyser):
    def story_of(text, *queries):
        [analysis] = analyser.analyse([(text, queries)])
        return Story(text, tuple(map(Query, queries)), analysis)

    return story_of


def ask(model, story, image=None):
    return model.answer(model.see(image or drawing(), SIZE), story)


@pytest.mark.parametrize(
    ("story", "query", "box"),
    [
        (STORY, "Jake", LEFT),
        (STORY, "Jake's sister", RIGHT),
        (STORY, "Tom's uncle", LEFT),
        (STORY, "The champion", LEFT),
        (STORY, "the child of the winner's sister", MIDDLE),
        (STORY, "Jake's cup", LEFT_CUP),
        (STORY, "THE CUP IN MIA'S HAND", RIGHT_CUP),
        (STORY, "the man in a hat", MIDDLE),
        ("", "the person in a green shirt", MIDDLE),
        ("", "the cup on the right", RIGHT_CUP),
        # Mark faces us, so his left is our right.
        ("Mark wears a hat. Robin stands on his left.", "Robin", RIGHT),
        ("Mark wears a hat. Robin stands on his right.", "Robin", LEFT),
        ("Robin stands on the left of the image.", "Robin", LEFT),
        ("Kim is in red and Sam is in blue. Robin is between Kim and Sam.", "Robin", MIDDLE),
    ],
)
def test_answers(model, story_of, story, query, box):
    [answer] = ask(model, story_of(story, query))
    np.testing.assert_allclose(answer.boxes[0], pixels(box), atol=1)
    assert answer.scores[0] > 0.5 and answer.scores.sum() < 1 + 1e-5


def test_a_person_without_clues_is_found_by_elimination(model, story_of):
    story = story_of("Kim wears a hat. Sam is in a blue shirt. Robin is a baker.", "the baker")
    [answer] = ask(model, story)
    np.testing.assert_allclose(answer.boxes[0], pixels(LEFT), atol=1)
    assert list(answer.cast) == ["Kim", "Sam", "Robin"]
    np.testing.assert_allclose(answer.cast["Kim"], pixels(MIDDLE), atol=1)
    assert "once the others (Kim, Sam) are placed" in answer.evidence[-2].text
    assert ask(load(joint=False), story)[0].scores[0] < 0.5 < answer.scores[0]


def test_evidence_is_the_chain_that_was_used(model, story_of):
    def evidence(model):
        [answer] = ask(model, story_of(STORY, "Tom's uncle"))
        return {clue.text: clue.span and STORY[slice(*clue.span)] for clue in answer.evidence}

    used = evidence(model)
    assert used["Tom is Mia's son."] == "Mia's son"
    assert used["Mia is Jake's sister."] == "His sister"
    assert "on the left" in used.values()
    assert "on the left" not in evidence(load(position=False)).values()


def test_an_answer_ignores_the_other_queries(model, story_of):
    [alone] = ask(model, story_of(STORY, "The champion"))
    *_, last = ask(model, story_of(STORY, "Mia's cup", "the man in a hat", "The champion"))
    np.testing.assert_array_equal(alone.scores, last.scores)


@pytest.mark.parametrize(
    ("story", "query"),
    [
        ("", "Jake's uncle"),
        (STORY, "Zed"),
        (STORY, "Jake's umbrella"),
        ("Alice is a lawyer. Her brother Bob lives in Paris.", "Alice's brother"),
    ],
)
def test_what_is_not_there_scores_low(model, story_of, story, query):
    [answer] = ask(model, story_of(story, query))
    assert answer.scores[0] < 0.3
    assert "not in the picture" in answer.evidence[-1].text


def test_odd_texts_get_answers(model, story_of):
    names = ("Ab", "Ed", "Im", "Ol", "Ul", "Ak", "Et", "Ip")
    crowd = " ".join(f"{name}a waves at {name}o." for name in names)
    for text in ("", "... , and , who", crowd, STORY * 20):
        nothing, *others = ask(model, story_of(text, "?", "his", "of", "Rex's", "the one " * 40))
        assert len(nothing.boxes) == 0
        assert all(np.isfinite(answer.scores).all() for answer in others)


@pytest.mark.parametrize(
    ("sentence", "places", "bearings"),
    [
        ("Kim is on the far left of the image.", [("left", 0)], []),
        ("Kim is the second person from the right.", [("right", 1)], []),
        ("In the center of the picture, Kim waves.", [("middle", None)], []),
        ("On Sam's right-hand side stands Kim.", [], ["right"]),
        ("Kim is right behind Sam.", [], ["behind"]),
        ("Kim has left a cup in her left hand.", [], []),
        ("Kim wants the cake on the left.", [], []),
        ("Kim sits in front of the bed in a red top.", [], []),
    ],
)
def test_positions_are_read(story_of, sentence, places, bearings):
    analysis = story_of(sentence).analysis
    reading = Reading(analysis.parse, analysis.clusters)
    portrait = portray(reading, next(p for p in reading.people if p.label == "Kim"))
    assert [(place.kind, place.rank) for place in portrait.places] == places
    assert [bearing.kind for bearing in portrait.bearings] == bearings


def test_fitting_learns_whose_left_is_meant(story_of, tmp_path):
    """Boxes that take "his left" as the viewer's turn that weight round."""
    model = load()
    model.weights = fitting.PRIOR
    told = story_of("Mark wears a hat. Robin stands on his left.", "Robin")
    story = Story(told.text, (Query("Robin", box=tuple(pixels(LEFT))),), told.analysis)
    view = model.see(drawing(), SIZE).view
    weights = fitting.fit_weights(fitting.examples_of(model, view, Scene("", SIZE, (story,))) * 30)
    assert fitting.PRIOR[column("bearing/own side")] > 0 > weights[column("bearing/own side")]

    save_weights(tmp_path / "weights.json", weights, "one scene")
    model.weights = load_weights(str(tmp_path / "weights.json"))
    np.testing.assert_allclose(ask(model, story)[0].boxes[0], pixels(LEFT), atol=1)


def test_stale_weights_are_refused(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({"weights": {"person/logit": 1}}))
    with pytest.raises(UserError, match="Refit"):
        load_weights(str(tmp_path / "old.json"))


def test_weights_with_no_version_open_and_a_later_version_is_refused(tmp_path):
    path, weights = tmp_path / "weights.json", json.loads(SHIPPED.read_text())["weights"]
    path.write_text(json.dumps({"fitted_on": "one scene", "weights": weights}))
    np.testing.assert_array_equal(load_weights(str(path)), load_weights(""))
    path.write_text(json.dumps({"version": 2, "weights": weights}))
    with pytest.raises(UserError, match="newer"):
        load_weights(str(path))


def test_the_real_detector_finds_a_drawn_shape_and_no_people(story_of):
    image = Image.new("RGB", SIZE, "white")
    ImageDraw.Draw(image).ellipse((100, 150, 260, 310), "red")
    ImageDraw.Draw(image).ellipse((600, 100, 760, 260), "blue")
    ball, person = ask(cast.load(get_config()), story_of(STORY, "the blue ball", "Mia"), image)
    np.testing.assert_allclose(ball.boxes[0], (600, 100, 760, 260), atol=15)
    assert person.scores[0] < 0.3


def test_cast_imports_no_heavy_library():
    heavy = "{'torch', 'transformers', 'spacy', 'tensorflow'}"
    code = f"import sys, skvg_jax.models.cast; sys.exit(bool({heavy} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nothing_is_fitted_on_a_test_split(tmp_path):
    data, _ = red_boxes(tmp_path / "data", testa=2, testb=2)
    with pytest.raises(UserError, match="train or val split"):
        call(fit, "--data", data, "--out", tmp_path / "weights.json")
