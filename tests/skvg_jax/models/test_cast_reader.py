"""The question-answering model against transformers', and the converted weights kept on disk."""

import numpy as np
import pytest
import torch
import transformers
from flax import nnx

from skvg_jax.layers.linear import Linear
from skvg_jax.models.cast.reader import Reader
from skvg_jax.weights.snapshots import restore

SOURCE = "deepset/roberta-base-squad2"
STORY = "Zoë sells tickets. Her friend Tom won the race."
QUESTION = "Who is the champion?"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reader():
    return Reader(SOURCE)


def test_logits_match(reader):
    inputs = transformers.AutoTokenizer.from_pretrained(SOURCE)(
        QUESTION, STORY, return_tensors="pt"
    )
    with torch.no_grad():
        outputs = transformers.AutoModelForQuestionAnswering.from_pretrained(SOURCE)(**inputs)
    expected = torch.stack([outputs.start_logits[0], outputs.end_logits[0]], -1)
    in_story = [sequence == 1 for sequence in inputs.sequence_ids()]
    np.testing.assert_allclose(reader.ask(QUESTION, STORY).logits, expected[in_story], atol=1e-3)


def test_the_end_of_a_long_story_is_read(reader):
    story = "It rains on the quiet town. " * 60 + STORY
    start = story.index("Her friend Tom")
    assert reader.ask(QUESTION, story).share([(start, start + 14)]) > 0.8


def test_weights_are_converted_once_for_each_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("SKVG_CACHE", str(tmp_path / "cache"))
    checkpoint = tmp_path / "model.safetensors"
    checkpoint.write_text("1")

    def load():
        def convert(wanted):
            calls.append(value := float(checkpoint.read_text()))
            return {name: np.full(shape.shape, value) for name, shape in wanted.items()}

        shapes = nnx.eval_shape(lambda: Linear(3, 2, rngs=nnx.Rngs(0)))
        return restore(shapes, str(tmp_path), convert, "bfloat16")(np.ones(3, np.float32)).tolist()

    calls = []
    assert load() == load() == [4, 4]
    assert calls == [1]
    [marker] = tmp_path.glob("cache/weights/*/complete")
    marker.unlink()  # as if the first conversion had been killed
    assert (load(), calls) == ([4, 4], [1, 1])
    checkpoint.write_text("2")
    assert load() == [8, 8]
