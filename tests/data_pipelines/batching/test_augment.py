import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from PIL.ImageEnhance import Brightness, Color, Contrast

from data_pipelines.batching.augment import _recoloured, augmented_view, plain_view
from data_pipelines.batching.directions import can_be_mirrored, flip_scene, swap_sides
from data_pipelines.batching.geometry import canvas_for, resized
from data_pipelines.records.images import decode_jpeg, stored_jpeg
from data_pipelines.records.scenes import Query, Scene, Story
from skvg_jax.config import load_config
from tests.commands import ROOT


@pytest.mark.parametrize(
    ("text", "swapped"),
    [
        ("the bright lamp on the left", "the bright lamp on the right"),
        (
            "Just left of Mark's right hand, ON THE RIGHT",
            "Just right of Mark's left hand, ON THE LEFT",
        ),
        (
            "the leftmost, at the right-hand side, top-left",
            "the rightmost, at the left-hand side, top-right",
        ),
        ("L-R: Ann, Ben. Cy (L) and Di (right)", "R-L: Ann, Ben. Cy (R) and Di (left)"),
        (
            "Back row: from left to right, Ann and Ben.",
            "Back row: from right to left, Ann and Ben.",
        ),
        (
            "On Zoë’s left is Ben, second from the right.",
            "On Zoë’s right is Ben, second from the left.",
        ),
        ("upright Wright eats leftovers, frightened", "upright Wright eats leftovers, frightened"),
    ],
)
def test_sides_swap_as_whole_words(text, swapped):
    assert swap_sides(text) == swapped
    assert swap_sides(swapped) == text
    assert can_be_mirrored(text)


@pytest.mark.parametrize(
    "text",
    [
        *("Ann is right behind Ben.", "Ann left his wallet.", "Tom's right, as ever."),
        *("She is on the right track.", "He is her right-hand man.", "what is left of the cake"),
        *("It was the right thing to do.", "the right to vote", "Right, said Fred.", "a lefty"),
        *("Clockwise from the top: Ann, Ben.", "the man at three o'clock", "Front L is Ann."),
        *("Pictured: Ann, Ben and Cy.", "the third man in the row", "Ann → Ben"),
        *("She has the right of appeal.", "It was late, right, and we went home."),
    ],
)
def test_a_scene_is_not_flipped_unless_every_direction_is_plainly_a_side(text):
    assert swap_sides(text) == text
    config, rng = load_config("kevili").data, np.random.default_rng(0)
    config.augment.update(flip=1.0, crop=0.0, shift=False, sides=())
    scene, image = scene_with_target(rng, f"Di is on the left. {text}", "Di")
    view = augmented_view(scene, image, canvas_for(scene.size, config), config, rng)
    assert view.stories == plain_view(scene, image, config).stories


def test_a_flip_changes_story_query_and_box_together():
    story = Story("Tom is on the left.", (Query("the man on the left", box=(0, 5, 10, 20)),))
    [flipped] = flip_scene(Scene("", (100, 50), (story,))).stories
    assert flipped.text == "Tom is on the right."
    assert flipped.queries == (Query("the man on the right", box=(90, 5, 100, 20)),)


@pytest.mark.parametrize("seed", range(20))
def test_spans_follow_their_words_through_a_flip(seed):
    rng = np.random.default_rng(seed)
    words = rng.choice(
        ["(left)", "(Right)", "Zoë", "“Zoë’s”", "bright", "leftmost", "man"], 12
    ).tolist()
    starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
    spans = tuple((start, start + len(word)) for start, word in zip(starts, words, strict=False))
    text = " ".join(words)
    scene = Scene("", (9, 9), (Story(text, (Query(text, head=spans[5], mentions=spans),)),))
    [story] = flip_scene(scene).stories
    [query] = story.queries
    assert [story.text[a:b] for a, b in query.mentions] == list(map(swap_sides, words))
    assert query.text[slice(*query.head)] == swap_sides(words[5])


def scene_with_target(rng, story, query):
    """A white target on black, stored at half the original's size."""
    width, height = 2 * rng.integers(100, 500, 2)
    x, y = 2 * rng.integers(0, width // 4), 2 * rng.integers(0, height // 4)
    box = (x, y, x + width // 4 * 2, y + height // 4 * 2)
    image = Image.new("RGB", (width // 2, height // 2))
    ImageDraw.Draw(image).rectangle(
        [box[0] / 2, box[1] / 2, box[2] / 2 - 1, box[3] / 2 - 1], "white"
    )
    return Scene("", (int(width), int(height)), (Story(story, (Query(query, box=box),)),)), image


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("name", ["kevili", "levilm"])
def test_the_box_stays_on_its_target_and_the_picture_on_its_canvas(name, seed):
    rng, config = np.random.default_rng(seed), load_config(name).data
    config.augment.crop = 1.0
    scene, image = scene_with_target(rng, "Tom waits.", "Tom")
    canvas = canvas_for(scene.size, config)
    for view in (
        plain_view(scene, image, config),
        augmented_view(scene, image, canvas, config, rng),
    ):
        left, top, right, bottom = view.frame
        assert min(left, top) >= 0 and right <= canvas[1] and bottom <= canvas[0]
        grey = np.asarray(view.picture.convert("L"), float)
        ys, xs = np.nonzero(grey > (grey.min() + grey.max()) / 2)
        drawn = (left + xs.min(), top + ys.min(), left + xs.max() + 1, top + ys.max() + 1)
        np.testing.assert_allclose(view.stories[0].queries[0].box, drawn, atol=1.5)


@pytest.mark.parametrize(
    ("story", "query", "cropped"),
    [
        ("Tom waits.", "Tom", True),
        ("Tom is in the middle.", "Tom", False),
        ("Tom waits.", "the leftmost man", False),
        *((f"Tom is {place}.", "Tom", False) for place in ("at the far end", "sixth", "high up")),
        *((story, "Tom", False) for story in ("L-R: Tom, Al.", "Three wait.", "Tom is tallest.")),
    ],
)
def test_a_crop_keeps_the_whole_target_and_spares_texts_that_name_a_place(story, query, cropped):
    config = load_config("kevili").data
    config.augment.update(crop=1.0, flip=0.0)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        scene, image = scene_with_target(rng, story, query)
        view = augmented_view(scene, image, canvas_for(scene.size, config), config, rng)
        x1, y1, x2, y2 = view.stories[0].queries[0].box
        a1, b1, a2, b2 = scene.stories[0].queries[0].box
        assert (x2 - x1) / (y2 - y1) == pytest.approx((a2 - a1) / (b2 - b1), rel=0.03)
        growth = (x2 - x1) / view.picture.width / ((a2 - a1) / scene.size[0])
        assert (growth > 1.0001) == cropped


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1920, 1080), (1333, 750)), ((640, 480), (1066, 800)), ((480, 640), (800, 1066))],
)
def test_glips_resize_rule(size, expected):
    assert resized(size, (800, 1333)) == expected


@pytest.mark.parametrize("name", ["kevili", "levilm", "quickstart", "quickstart:levilm"])
def test_every_shape_of_picture_has_a_canvas(name):
    config = load_config(name).data
    sizes = np.exp(np.random.default_rng(0).uniform(0, 9, (500, 2))).astype(int).tolist()
    for size in sizes:
        (height, width), picture = canvas_for(size, config), resized(size, config.sides)
        assert 1 <= picture[0] <= width and 1 <= picture[1] <= height


@pytest.mark.parametrize("flip", [0.0, 1.0])
def test_a_jpeg_decoded_at_half_its_size_has_nearly_predicts_pixels(flip):
    photo = Image.open(ROOT / "docs/grace_hopper.jpg").resize((1333, 750))
    jpeg, config = stored_jpeg(photo, 1333), load_config("kevili").data
    config.augment.update(flip=flip, crop=0.0, colour=0.0, sides=())
    scene = Scene("", photo.size, (Story("Tom waits.", (Query("Tom", box=(0, 0, 9, 9)),)),))
    lazy, rng = Image.open(io.BytesIO(jpeg)), np.random.default_rng(0)
    quick = np.asarray(augmented_view(scene, lazy, (384, 640), config, rng).picture, int)
    exact = np.asarray(plain_view(scene, decode_jpeg(jpeg), config).picture)
    assert lazy.width == 667
    assert np.abs((quick[:, ::-1] if flip else quick) - exact).mean() < 2


@pytest.mark.parametrize("factors", [(0.6, 1.4, 1.0), (1.4, 0.6, 1.3), (1.0, 1.0, 0.6)])
def test_recolouring_is_pillows_three_enhancers(factors):
    photo = expected = Image.open(ROOT / "docs/grace_hopper.jpg")
    for enhancer, factor in zip((Brightness, Contrast, Color), factors, strict=True):
        expected = enhancer(expected).enhance(factor)
    assert np.abs(np.asarray(_recoloured(photo, *factors), int) - expected).mean() < 2
