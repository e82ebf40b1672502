"""`predict` and `Grounder` on awkward input, with a method that needs no model."""

import json
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from data_pipelines.errors import UserError
from skvg_jax import Grounder, predict
from tests.commands import ROOT, call
from tests.datasets import picture

CONFIG = ROOT / "tests/red_finder.py"
REQUEST, BOX = {"image": "Zoë.png", "query": "it"}, [20, 10, 61, 41]


@pytest.fixture
def photo(tmp_path):
    picture("red").save(path := tmp_path / unicodedata.normalize("NFD", "Zoë.png"))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("value", [REQUEST, [REQUEST], REQUEST | {"story": None}])
def test_requests_are_read_as_people_save_them(photo, tmp_path, value, encoding):
    text = json.dumps(value, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "r").write_text(text, encoding)
    assert json.loads(call(predict, "--config", CONFIG, "--requests", tmp_path / "r"))["box"] == BOX


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": "r"}, "not an image"),
        ({"image": "a\0"}, "There is no image"),
        ({"query": "the box \ud83d"}, "half a character"),
        ({"Story": "Ann waits."}, "Rename 'Story'"),
        ({"knowledge": "Ann waits."}, "Rename 'knowledge'"),
    ],
)
def test_a_faulty_request_is_named_before_any_is_answered(
    photo, tmp_path, change, cause, monkeypatch
):
    monkeypatch.setattr(Grounder, "__call__", None)
    (tmp_path / "r").write_text(f"{json.dumps(REQUEST)}\n{json.dumps(REQUEST | change)}")
    with pytest.raises(UserError, match=f"line 2: .*{cause}"):
        call(predict, "--config", CONFIG, "--requests", tmp_path / "r")


@pytest.mark.parametrize(("name", "kind"), [("a.JPG", "JPEG"), ("a.webp", "WEBP"), ("a", "PNG")])
def test_the_picture_has_the_format_that_its_name_says(photo, tmp_path, name, kind):
    call(predict, "--config", CONFIG, "--image", photo, "--query", "it", "--out", tmp_path / name)
    assert Image.open(tmp_path / name).format == kind


def test_threads_share_one_grounder_within_its_limit():
    ground = Grounder(CONFIG)
    photos = [picture("red", (96 + n, 64)) for n in range(12)] * 10
    with ThreadPoolExecutor(8) as pool:
        boxes = set(pool.map(lambda photo: ground(photo, "", "it").box, photos))
    assert boxes == {tuple(BOX)} and len(ground._features) == 4


@pytest.mark.parametrize(
    "bad", [None, 7, b"x", [1], {"a": 1}, [[1], [2, 3]], np.zeros((0, 3), "u1")]
)
def test_an_argument_of_any_wrong_type_is_a_user_error(photo, bad):
    ground = Grounder(CONFIG)
    for arguments in ((bad, "", "it"), (photo, bad, "it"), (photo, "", bad)):
        with pytest.raises(UserError):
            ground(*arguments)
    for name in ("config", "workdir", "overrides") if bad is not None else ():
        with pytest.raises(UserError):
            Grounder(**{name: bad})


def test_a_methods_fractions_are_refused_or_read_as_declared(photo):
    fault = "--config.model.fault=fractions"
    with pytest.raises(UserError, match="fractions of the image"):
        Grounder(CONFIG, overrides=[fault])(photo, "", "it")
    ground = Grounder(CONFIG, overrides=[fault, "--config.model.box_format=xyxy_fraction"])
    assert ground(photo, "", "it").box == pytest.approx(BOX)
