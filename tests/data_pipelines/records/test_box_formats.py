"""Annotations in other conventions than SK-VG's."""

import logging

import numpy as np
import pytest

from data_pipelines.errors import UserError
from data_pipelines.records.annotations import read_annotations
from data_pipelines.records.source import open_source
from tests.datasets import bbox, edit_annotations, red_boxes


def boxes_of(data, box_format="auto"):
    return [r.box for r in read_annotations(open_source(str(data)), box_format)["test"]]


def writer(name, size):
    anchor, _, unit = name.partition("_")
    whole = {"": np.array(size), "fraction": 1, "percent": 100, "1000": 1000}[unit]

    def write(*box):
        low, high = np.reshape(box, (2, 2)) * whole / size
        pairs = {"centre": ((low + high) / 2, high - low), "corner": (low, high - low)}
        return bbox(*np.concatenate(pairs.get(anchor, (low, high))).tolist())

    return write


@pytest.mark.parametrize("size", [(320, 240), (1920, 1080)])
@pytest.mark.parametrize(
    "name", ["corner", "xyxy", "centre_percent", "corner_percent", "centre_1000", "corner_1000"]
)
def test_another_convention_is_named_and_then_read_by_flag_or_declaration(tmp_path, name, size):
    data, corners = red_boxes(tmp_path, size, write=writer(name, size), test=30)
    with pytest.raises(UserError, match=rf"Pass --box_format {name}\b"):
        boxes_of(data)
    np.testing.assert_allclose(boxes_of(data, name), corners["test"], atol=1e-6)
    edit_annotations(data, lambda splits: splits.update(box_format=name))
    np.testing.assert_allclose(boxes_of(data), corners["test"], atol=1e-6)
    with pytest.raises(UserError, match="is given as"):
        boxes_of(data, "centre")


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("size", [(120, 90), (640, 480), (1100, 1050)])
def test_centres_in_pixels_are_never_refused(tmp_path, size, seed):
    data, corners = red_boxes(tmp_path, size, seed, test=1 + 3 * seed)
    np.testing.assert_allclose(boxes_of(data), corners["test"])


@pytest.mark.parametrize(("x", "lines"), [(300, 1), (590, 0)])
def test_one_line_says_which_reading_is_used_where_both_would_do(tmp_path, caplog, x, lines):
    data, _ = red_boxes(tmp_path, write=lambda *_: bbox(x, 200, 100, 100), test=1)
    with caplog.at_level(logging.INFO):
        boxes_of(data)
    assert caplog.text.count("as each box's centre") == lines
