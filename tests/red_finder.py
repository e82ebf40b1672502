"""A method of a user's own, and its config: it boxes whatever is red, or misbehaves on request."""

import numpy as np

from skvg_jax.config import base_config
from skvg_jax.method import Answer, Clue, Method


class RedFinder(Method):
    def __init__(self, fault):
        self.fault = fault

    def see(self, image, size):
        pixels = np.asarray(image, int)
        y, x = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
        return np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]), np.tile(size, 2)

    def answer(self, features, story):
        box, extent = features
        boxes = {
            "": [box] * len(story.queries),
            "cheats": [query.box for query in story.queries],
            "fractions": [box / extent],
            "1000": [1000 * box / extent],
            "nan": [box * np.nan],
            "short": [],
        }
        if "ghost" in story.queries[0].text:
            return [Answer(np.zeros((0, 4)), np.zeros(0), (Clue(story.text),))]
        return [Answer(np.array([found]), np.ones(1)) for found in boxes[self.fault]]

    def cast(self, features, story):
        """The story's first word names the red box."""
        name = story.split()[0]
        found = {"cast": {name: tuple(features[0])}, "mentions": {name: ((0, len(name)),)}}
        return Answer(np.zeros((0, 4)), np.zeros(0), **found)


def load(config):
    method = RedFinder(config.model.fault)
    method.box_format = config.model.box_format or None
    return method


def get_config():
    config = base_config()
    config.method = "tests.red_finder"
    config.label.update(method="Red", criteria=("H",))
    config.model.update(fault="", box_format="")
    return config
