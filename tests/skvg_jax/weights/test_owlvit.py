"""OWL-ViT against transformers', with the real weights."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from data_pipelines.errors import UserError
from skvg_jax.core.boxes import xyxy_to_cxcywh
from skvg_jax.models.cast.eyes import OpenDetector
from skvg_jax.weights.owlvit import load_owlvit

SOURCE = "google/owlvit-base-patch32"
PHRASES = ["a red ball", "Zoë's T-shirt, size 42?", "a blue square", "a", "window " * 30]

pytestmark = pytest.mark.slow


def drawing(width, height):
    noise = np.random.default_rng(0).integers(150, 256, (height // 8, width // 8, 3), np.uint8)
    image = Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    draw.ellipse((30, 40, 150, 160), "red")
    draw.rectangle((width - 130, height - 140, width - 30, height - 40), "blue")
    return image


@pytest.fixture(scope="module")
def detector():
    return OpenDetector(SOURCE)


@pytest.fixture(scope="module")
def reference():
    return transformers.OwlViTForObjectDetection.from_pretrained(SOURCE).eval()


@pytest.fixture(scope="module")
def tokens():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCE)
    return tokenizer(PHRASES, padding="max_length", truncation=True, return_tensors="pt")


def test_tokens_match(detector, tokens):
    np.testing.assert_array_equal(list(map(detector.tokenize, PHRASES)), tokens.input_ids)


@pytest.mark.parametrize("size", [(640, 360), (300, 500)])
def test_logits_and_boxes_match_on_oblong_images(detector, reference, tokens, size):
    image = drawing(*size)
    pixels = transformers.OwlViTImageProcessorPil.from_pretrained(SOURCE)(
        image, return_tensors="pt"
    )
    with torch.no_grad():
        expected = reference(**tokens, **pixels)

    detections = detector.detect(image)
    logits = detector.logits(detections, PHRASES)
    np.testing.assert_allclose(logits.T, expected.logits[0], rtol=0, atol=1e-3)
    boxes = xyxy_to_cxcywh(detections.boxes)
    np.testing.assert_allclose(boxes, expected.pred_boxes[0], rtol=0, atol=1e-3)


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="of type bert, not owlvit"):
        load_owlvit(str(tmp_path))


def test_a_folder_saved_by_transformers_gives_the_same_logits(detector, reference, tmp_path):
    reference.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(SOURCE).save_pretrained(tmp_path)
    assert not (tmp_path / "vocab.json").exists()
    found = detector.detect(drawing(320, 320))
    logits = OpenDetector(str(tmp_path)).logits(found, PHRASES)
    np.testing.assert_array_equal(logits, detector.logits(found, PHRASES))
