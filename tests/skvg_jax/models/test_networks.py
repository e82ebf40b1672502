"""What must hold for KeViLI and LeViLM alike, and for each alone, at small size."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from data_pipelines.batching.loader import Loader
from data_pipelines.dataset.cache import prepare
from data_pipelines.errors import UserError
from skvg_jax.config import load_config
from skvg_jax.core import sharding
from skvg_jax.core.parameters import parameters_of, with_parameters
from skvg_jax.core.platform import cache_compilations
from skvg_jax.inference.initialise import abstract_network
from skvg_jax.inference.loading import text_encoder
from skvg_jax.models.levilm import losses
from skvg_jax.models.levilm.glip import Regions
from skvg_jax.training.optimizer import make_optimizer, make_schedule, rate_factors
from skvg_jax.training.state import state_shapes

pytestmark = pytest.mark.xdist_group("networks")


@functools.cache
def set_up(name):
    """A batch of two scenes, and a function from a batch to boxes, summed loss and gradients."""
    cache_compilations()
    config = load_config(f"tests/tiny.py:{name}")
    split = prepare(config.data).split("test")
    batch = Loader(split, text_encoder(config, None, split.scenes), config.data, 20).batch(
        0, range(2)
    )
    network, rng = abstract_network(config), np.random.default_rng(0)
    parameters = {
        name: np.float32(
            rng.normal(size=p.shape) * (np.prod(p.shape[:-1]) ** -0.5 if "kernel" in name else 0.3)
            if not name.endswith(("scale", "variance"))
            else np.ones(p.shape)
        )
        for name, p in parameters_of(network).items()
    }

    def loss(parameters, batch):
        model = with_parameters(network, parameters)
        features = model.see(batch.images, batch.frames)
        total = sum(model.losses(features, batch).values()).sum(where=batch.indices >= 0)
        return total, model.candidates(features, batch).boxes[..., 0, :]

    return batch, functools.partial(jax.jit(jax.value_and_grad(loss, has_aux=True)), parameters)


@pytest.mark.parametrize("name", ["kevili", "levilm"])
@pytest.mark.slow
def test_a_scene_batch_equals_its_queries_one_at_a_time(name):
    batch, run = set_up(name)
    batch = batch._replace(indices=np.where(batch.indices % 7 == 3, -1, batch.indices))
    (shared_loss, shared_boxes), shared_gradients = run(batch)

    def alone(i, s, q):
        picked = [x[i : i + 1] for x in batch[:3]]
        picked += [x[i : i + 1, s : s + 1] for x in batch[3:5]]
        picked += [x[i : i + 1, s : s + 1, q : q + 1] for x in batch[5:]]
        (loss, boxes), gradients = run(type(batch)(*picked))
        np.testing.assert_allclose(boxes[0, 0, 0], shared_boxes[i, s, q], atol=1e-3)
        return loss, gradients

    results = [alone(*slot) for slot in np.argwhere(batch.indices >= 0)]
    loss, gradients = jax.tree.map(lambda *parts: np.sum(parts, 0), *results)
    np.testing.assert_allclose(shared_loss, loss, rtol=1e-5)
    for key, gradient in gradients.items():
        tolerance = 1e-3 * np.abs(gradient).max() + 1e-5 * loss
        np.testing.assert_allclose(shared_gradients[key], gradient, atol=tolerance, err_msg=key)


@pytest.mark.parametrize("name", ["kevili", "levilm"])
@pytest.mark.slow
def test_padding_changes_nothing(name):
    batch, run = set_up(name)
    noisy = batch._replace(
        story_ids=np.where(batch.story_mask, batch.story_ids, 9),
        query_ids=np.where(batch.query_mask, batch.query_ids, 9),
    )
    assert (noisy.query_ids != batch.query_ids).any()
    np.testing.assert_allclose(run(noisy)[0][1], run(batch)[0][1], atol=1e-4)


@pytest.mark.slow
def test_kevili_reads_each_real_word_of_the_story_and_no_padding():
    batch, run = set_up("kevili")
    boxes = run(batch)[0][1]
    real, padding = batch.story_ids.copy(), batch.story_ids.copy()
    real[0, 0, 5] += 1
    assert not batch.story_mask[0, 0, -1]
    padding[0, 0, -1] = 9
    moved = np.abs(run(batch._replace(story_ids=real))[0][1] - boxes).max((2, 3))
    assert moved[0, 0] > 1e-4 and moved[0, 1] == moved[1].max() == 0
    np.testing.assert_array_equal(run(batch._replace(story_ids=padding))[0][1], boxes)


def test_kevilis_recipe_has_knowledge_layers_and_none_is_refused():
    assert len(abstract_network(load_config("kevili")).knowledge) == 6
    with pytest.raises(UserError, match="story is never read"):
        abstract_network(load_config("kevili", ["--config.model.knowledge_layers=0"]))


def test_kevilis_rates_and_schedule_are_the_papers():
    config = load_config("kevili").optimizer
    names = ["bert/words", "detr/resnet/stages/1/0/conv1/kernel", "reg_token"]
    frozen = ["detr/resnet/stem/kernel", "detr/resnet/stages/3/0/conv1/frozen_norm/bias"]
    assert rate_factors(names + frozen, config) == dict(zip(names, [0.1, 0.1, 1], strict=True))
    rates = [make_schedule(90, config)(step) for step in (0, 59, 60)]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5])
    config.rates = (("bert", 1.0),)
    with pytest.raises(UserError, match="reg_token"):
        rate_factors(names, config)


def test_linear_probing_trains_glips_198919_values():
    config = load_config("levilm:lp")
    parameters = parameters_of(abstract_network(config))
    optimizer = make_optimizer(parameters, 10, config.optimizer)
    state = state_shapes(parameters, optimizer, sharding.device_mesh())
    assert sum(moment.size for moment in optax.tree.get(state.opt_state, "mu").values()) == 198_919


def test_background_matches_no_token_even_in_a_full_prompt():
    phrase = (jnp.arange(256) == 3)[None]
    targets = losses.make_targets(jnp.array([[8.0, 8, 55, 55]]), phrase, ((8, 8), (4, 4), (2, 2)))
    assert targets.positive.any()
    np.testing.assert_array_equal(targets.tokens, targets.positive[:, None] & phrase)


def test_cross_entropy_scores_each_entity_by_its_mean_logit():
    regions = Regions(jnp.array([[9.0, 1, 3, -1], [9, 0, 0, 0]]), None, None)
    entities = jnp.array([0, 1, 1, 2])
    positive = jnp.array([True, False])
    targets = losses.Targets(positive, positive[:, None] & (entities > 0), None, None)
    expected = np.log1p(np.exp(-2)) + np.log1p(np.exp(1)) + 2 * np.log(2)
    assert losses.entity_cross_entropy(regions, targets, entities) == pytest.approx(expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.slow
def test_kevilis_loss_has_a_forward_derivative_that_agrees_with_its_gradient(precision):
    batch, run = set_up("kevili")
    network = abstract_network(load_config("tests/tiny.py", [f"--config.precision={precision}"]))

    def loss(parameters):
        model = with_parameters(network, parameters)
        return sum(model.losses(model.see(batch.images, batch.frames), batch).values()).sum()

    gradients = run(batch)[1]
    _, slope = jax.jit(functools.partial(jax.jvp, loss))(run.args, (gradients,))
    tolerance = 1e-3 if precision == "float32" else 0.1
    np.testing.assert_allclose(slope, optax.tree.norm(gradients, squared=True), tolerance)
