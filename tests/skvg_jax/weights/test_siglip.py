"""SigLIP against transformers', with the real weights."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from skvg_jax.models.cast.eyes import REGIONS, Matcher

SOURCE = "google/siglip-base-patch16-224"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("siglip")]


@pytest.fixture(scope="module")
def matcher():
    return Matcher(SOURCE)


@pytest.fixture(scope="module")
def picture():
    """Red above, and blue below."""
    noise = np.random.default_rng(0).integers(200, 256, (224, 224, 3), np.uint8)
    image = Image.fromarray(noise)
    ImageDraw.Draw(image).ellipse((70, 0, 150, 65), "red")
    ImageDraw.Draw(image).rectangle((60, 130, 160, 220), "blue")
    return image


@torch.no_grad()
def test_embeddings_match(matcher, picture):
    phrase = "A red ball, size 42?"
    ids = [*matcher._tokenizer.encode("a red ball size 42").ids]
    assert len(ids) == 64 and ids[-1] == 1 and len(set(ids)) > 5
    pixels = transformers.SiglipImageProcessorPil.from_pretrained(SOURCE)(
        picture, return_tensors="pt"
    )
    theirs = transformers.SiglipModel.from_pretrained(SOURCE).eval()(torch.tensor([ids]), **pixels)
    whole = matcher.embed_crop(picture, np.array([0.0, 0, 224, 224]))[list(REGIONS).index("whole")]
    np.testing.assert_allclose(whole, theirs.image_embeds[0], atol=1e-4)
    np.testing.assert_allclose(matcher.embed_phrase(phrase), theirs.text_embeds[0], atol=1e-4)


def test_a_region_is_embedded_for_what_it_holds(matcher, picture):
    regions = dict(
        zip(REGIONS, matcher.embed_crop(picture, np.array([0.0, 0, 224, 224])), strict=True)
    )
    redness = matcher.embed_phrase("red") - matcher.embed_phrase("blue")
    assert regions["head"] @ redness > regions["whole"] @ redness > regions["legs"] @ redness
