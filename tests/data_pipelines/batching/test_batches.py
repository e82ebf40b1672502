import itertools
from collections import Counter

import numpy as np
import pytest

from data_pipelines.batching.loader import Loader
from data_pipelines.batching.sampling import Sampler
from data_pipelines.batching.tokenization import TextEncoder, load_tokenizer
from data_pipelines.dataset.cache import prepare
from data_pipelines.records.scenes import Query, Scene, Story
from skvg_jax.config import load_config


def ragged_scenes(seed):
    rng, indices = np.random.default_rng(seed), iter(range(10**6))

    def story():
        queries = (
            Query("a " * rng.integers(1, 20), next(indices)) for _ in range(rng.integers(1, 9))
        )
        return Story("b " * rng.choice([60, 70, 400], p=[0.5, 0.48, 0.02]), tuple(queries))

    sizes = rng.integers(100, 2000, (60, 2)).tolist()
    return [Scene("", size, tuple(story() for _ in range(rng.integers(1, 4)))) for size in sizes]


def sampler_for(scenes, name="kevili", overrides=(), seed=0, devices=1):
    config = load_config(name, overrides)
    encoder = TextEncoder(load_tokenizer("words", scenes), config.data)
    return Sampler(scenes, encoder, config.data, config.batch_size, seed, devices)


def indices_of(sampler, step):
    return [query.index for row in sampler.batch(step)[1] for query in row.scene.queries()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["kevili", "levilm"])
def test_each_epoch_holds_every_query_once_in_few_shapes(name, seed):
    scenes = ragged_scenes(seed)
    sampler = sampler_for(scenes, name)
    steps = sampler.steps_per_epoch
    first, second = (
        [i for s in range(e, e + steps) for i in indices_of(sampler, s)] for e in (0, steps)
    )
    assert sorted(first) == sorted(second) == [q.index for s in scenes for q in s.queries()]
    assert first != second
    assert len(sampler.shapes) <= 12


def test_one_query_a_scene_is_a_config_value():
    overrides = ["--config.data.stories_per_scene=1", "--config.data.queries_per_story=1"]
    sampler = sampler_for(ragged_scenes(0), overrides=overrides)
    assert sampler.layout == (64, 1, 1, 1)


@pytest.mark.parametrize("devices", [1, 4, 8, 32])
@pytest.mark.parametrize("name", ["kevili", "levilm", "quickstart"])
def test_skvgs_scenes_fill_every_device_at_the_recipes_batch_size(name, devices):
    number = itertools.count()

    def story():
        return Story("a b", tuple(Query("c", next(number), (0, 0, 1, 1)) for _ in range(5)))

    scenes = [Scene("", (1920, 1080), (story(), story())) for _ in range(96)]
    sampler = sampler_for(scenes, name, devices=devices)
    images, stories, queries, epochs = sampler.layout
    assert images % devices == 0
    off_by = 0.2 if (name, devices) == ("quickstart", 32) else 0.1  # 40 is far from 32 and 64
    assert images * stories * queries == pytest.approx(load_config(name).batch_size, rel=off_by)
    batches = [indices_of(sampler, step) for step in range(epochs * sampler.steps_per_epoch)]
    assert {len(batch) for batch in batches} == {images * stories * queries}
    assert sorted(itertools.chain(*batches)) == sorted([*range(960)] * epochs)


@pytest.mark.parametrize("devices", [3, 8, 32])
def test_ragged_scenes_weigh_the_same_on_any_devices(devices):
    scenes = ragged_scenes(0)
    sampler = sampler_for(scenes, devices=devices)
    epochs, everything = sampler.layout.epochs, [q.index for s in scenes for q in s.queries()]
    steps = round(epochs * len(everything) / sampler.queries_per_step)
    seen = [index for step in range(steps) for index in indices_of(sampler, step)]
    assert sorted(seen) == sorted(everything * epochs)


def test_a_batch_depends_on_seed_and_step_alone():
    scenes = ragged_scenes(0)
    walked = sampler_for(scenes)
    in_order = [indices_of(walked, step) for step in range(60)]
    assert indices_of(sampler_for(scenes), 57) == in_order[57]
    assert indices_of(sampler_for(scenes, seed=1), 57) != in_order[57]


@pytest.fixture(scope="module")
def loader():
    config = load_config("tests/tiny.py").data
    config.augment.update(crop=0.5, colour=0.3, shift=True, sides=((64, 64), (96, 96)))
    split = prepare(config).split("train")
    return Loader(split, TextEncoder(load_tokenizer("words", split.scenes), config), config, 40, 0)


def test_hosts_shares_make_up_the_batch_that_one_host_gets(loader):
    with loader.batches(range(3, 5), range(6)) as batches:
        whole = list(batches)[1]
    halves = loader.batch(4, range(3)), loader.batch(4, range(3, 6))
    for array, *parts in zip(whole, *halves, strict=True):
        np.testing.assert_array_equal(array, np.concatenate(parts))
    assert whole.images.dtype == np.uint8
    assert (whole.indices[:4] >= 0).all() and (whole.indices[4:] == -1).all()


def test_the_pipeline_can_be_left_early_and_leaves_accelerators_alone(loader):
    with loader.batches(range(10**9), range(4)) as batches:
        assert next(batches).indices.shape == (4, 2, 5)
    import tensorflow as tf

    assert {device.device_type for device in tf.config.get_visible_devices()} == {"CPU"}


def test_in_generated_scenes_only_the_story_gives_a_hard_target_away():
    config = load_config("tests/tiny.py").data
    config.generated = (1, 1, 150)
    split = prepare(config).split("test")
    hard = [record for record in split.records if record.level == "hard"]
    cells = Counter((r.box[0] // 160, r.box[1] // 160) for r in hard)
    assert len(cells) == 6 and max(cells.values()) < 0.24 * len(hard)
    widths = {level: [] for level in (True, False)}
    for record in split.records:
        if record.level == "hard" or "person" in record.query:
            widths[record.level == "hard"].append(record.box[2] - record.box[0])
    assert np.mean(widths[True]) == pytest.approx(np.mean(widths[False]), abs=3)
    colours = {word for r in split.records if r.level == "easy" for word in r.query.split()[-1:]}
    assert not any(set(record.query.split()) & colours for record in hard)
