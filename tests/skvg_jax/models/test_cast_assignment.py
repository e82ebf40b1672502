"""The joint assignment against brute force, and the file of its weights."""

import itertools
import json

import numpy as np
import pytest
from scipy.special import softmax

from data_pipelines.errors import UserError
from skvg_jax.config import load_config
from skvg_jax.inference.runs import Run
from skvg_jax.models.cast.factors import Factor
from skvg_jax.models.cast.hypotheses import Hypothesis
from skvg_jax.models.cast.posterior import posterior
from skvg_jax.models.cast.priors import PRIORS
from skvg_jax.models.cast.view import Candidates
from skvg_jax.models.cast.weights import load_weights, save_weights
from tests.commands import DATA

VERSION_1 = DATA / "cast_weights_version1.json"


@pytest.mark.parametrize("seed", range(5))
def test_the_posterior_is_exact_for_a_small_cast(seed):
    rng = np.random.default_rng(seed)
    boxes = np.array([[i, 0, i + 1, 1] for i in range(4)]) / 4
    pool = Candidates(boxes, *np.ones((3, 4)))
    groups = ["a", "b", "c", "ab", "ca", "db", "dca"]
    tables = {group: rng.normal(size=(5,) * len(group)) for group in groups}
    factors = [Factor(tuple(group), {"f": table}) for group, table in tables.items()]
    orders = {"abcd": 0.5, "adcb": -1.0}  # the last is the one meant
    found = posterior(
        [Hypothesis({"g": g}, dict.fromkeys(order, pool), factors) for order, g in orders.items()],
        {"f": 2.0, "g": 1.0},
    )

    scores, meant = [], []
    for (order, prior), choices in itertools.product(orders.items(), np.ndindex(5, 5, 5, 5)):
        choice = dict(zip("abcd", choices, strict=True))
        scores.append(prior + 2 * sum(t[tuple(map(choice.get, g))] for g, t in tables.items()))
        meant.append(choice[order[-1]])
    expected = np.bincount(meant, softmax(scores))
    assert found.absence == pytest.approx(expected[-1])
    np.testing.assert_allclose(found.chances, np.sort(expected[:-1])[::-1])
    np.testing.assert_array_equal(found.boxes[0], boxes[expected[:-1].argmax()])


def test_version_1_weights_go_to_their_successors_and_the_rest_are_kept(tmp_path, caplog):
    stored, shipped = json.loads(VERSION_1.read_text()), load_weights("")
    assert set(shipped) == set(PRIORS)
    assert {name: load_weights(str(VERSION_1))[name] for name in PRIORS} == shipped

    stored["weights"]["bearing/own side"] *= -2
    stored["weights"]["link/stated"] = 7.5
    del stored["version"]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    migrated = load_weights(str(tmp_path / "old.json"))
    assert migrated["relation/own side"] == pytest.approx(-2 * shipped["relation/own side"])
    assert "link/stated" in caplog.text
    save_weights(tmp_path / "new.json", migrated, "nothing")
    assert load_weights(str(tmp_path / "new.json"))["retired/link/stated"] == 7.5


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"weights": {"person/logit": 1}}, "Refit"),
        ({"version": 2, "weights": dict.fromkeys(PRIORS, "nan")}, "not finite"),
        ({"version": 3, "weights": PRIORS}, "newer"),
    ],
)
def test_other_files_are_refused(tmp_path, stored, message):
    (tmp_path / "weights.json").write_text(json.dumps(stored))
    with pytest.raises(UserError, match=message):
        load_weights(str(tmp_path / "weights.json"))


def test_a_run_folder_of_the_former_cast_opens_as_todays(tmp_path):
    (tmp_path / "config.json").write_bytes((DATA / "cast_run_version1.json").read_bytes())
    run = Run(str(tmp_path))
    run.keep_behaviour(config := load_config("cast"))
    run.check_continues(config)
    assert run.config().label.training != "ZS"
