import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skvg_jax.core import boxes


def random_boxes(seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(-50, 50, (200, 2))
    return np.concatenate([low, low + rng.uniform(0.1, 80, (200, 2))], -1)


@pytest.mark.parametrize(
    ("a", "b", "iou", "giou"),
    [
        ([0, 0, 2, 2], [0, 0, 2, 2], 1, 1),
        ([0, 0, 2, 2], [1, 1, 3, 3], 1 / 7, 1 / 7 - 2 / 9),
        ([0, 0, 1, 1], [2, 0, 3, 1], 0, -1 / 3),
        ([0, 0, 4, 4], [1, 1, 3, 3], 1 / 4, 1 / 4),
        ([1, 1, 1, 1], [1, 1, 1, 1], 0, 0),
    ],
)
def test_worked_overlaps(a, b, iou, giou):
    a, b = np.array(a, float), np.array(b, float)
    assert boxes.iou_xyxy(a, b) == pytest.approx(iou)
    assert boxes.giou_xyxy(a, b) == pytest.approx(giou)


def test_formats_round_trip():
    original = random_boxes(0)
    assert boxes.xyxy_to_cxcywh(np.array([1.0, 2, 5, 10])).tolist() == [3, 6, 4, 8]
    np.testing.assert_allclose(boxes.cxcywh_to_xyxy(boxes.xyxy_to_cxcywh(original)), original)
    np.testing.assert_allclose(boxes.inclusive_to_xyxy(boxes.xyxy_to_inclusive(original)), original)


def test_overlaps_are_bounded_symmetric_and_blind_to_scale_and_shift():
    a, b = random_boxes(1), random_boxes(2)
    iou, giou = boxes.iou_xyxy(a, b), boxes.giou_xyxy(a, b)
    assert ((giou > -1) & (giou <= iou + 1e-12) & (iou >= 0) & (iou <= 1)).all()
    np.testing.assert_allclose(boxes.giou_xyxy(3 * b + 7, 3 * a + 7), giou, atol=1e-9)


def test_gradient_is_finite_for_an_empty_box():
    point = jnp.ones(4)
    assert np.isfinite(jax.grad(boxes.giou_xyxy)(point, point)).all()
