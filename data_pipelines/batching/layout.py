"""How a batch's queries are laid out in rows, so that every device has as many."""

import itertools
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from ml_collections import ConfigDict

Counts = Sequence[Sequence[int]]  # the queries of each story of each scene

_TOLERANCE = 0.1  # of padding, or of a change in the batch's size


class Layout(NamedTuple):
    images: int
    stories: int
    queries: int
    # The epochs that are planned together. Five queries fill no rows of four, but twenty do.
    epochs: int = 1

    def rows(self, scene: Sequence[int]) -> int:
        """How many a scene fills in those epochs."""
        parts = sum(-(-count * self.epochs // self.queries) for count in scene)
        return -(-parts // self.stories)

    def queries_a_row(self, counts: Counts) -> float:
        return self.epochs * sum(map(sum, counts)) / sum(map(self.rows, counts))


def choose_layout(counts: Counts, config: ConfigDict, batch_size: int, devices: int = 1) -> Layout:
    """Whole scenes if they divide over the devices, and else the largest parts of them that do."""
    # Slots that the typical scene cannot fill would be wasted work.
    queries = min(config.queries_per_story, median_high(itertools.chain(*counts)))
    parts = median_high(map(Layout(1, 1, queries).rows, counts))
    whole = Layout(1, min(config.stories_per_scene, parts), queries)
    whole = whole._replace(images=max(1, round(batch_size / whole.queries_a_row(counts))))
    if -whole.images % devices <= _TOLERANCE * whole.images:
        return whole

    def fitted(stories: int, queries: int) -> tuple[tuple[float, int, int], Layout]:
        layout = Layout(1, stories, queries, 1 if queries == whole.queries else queries)
        a_row = layout.queries_a_row(counts)
        images = devices * max(1, round(batch_size / a_row / devices))
        error = max(abs(images * a_row / batch_size - 1), _TOLERANCE)
        return (error, -stories * queries, stories), layout._replace(images=images)

    sizes = itertools.product(range(1, whole.stories + 1), range(1, whole.queries + 1))
    (error, *_), best = min(itertools.starmap(fitted, sizes))
    return best if error <= 1 else whole  # with far too many devices, nothing fits
