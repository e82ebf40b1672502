"""Where one target is: its boxes' probabilities, summed over meanings and assignments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models.cast.assignment import Assignments, assign
from skvg_jax.models.cast.hypotheses import Hypothesis
from skvg_jax.models.cast.priors import Weights
from skvg_jax.models.cast.view import Boxes, PerBox

_ABSENT = 0.6  # chosen on val: a target likelier than this to be absent gets no box
_SAME = 0.9  # IoU


@dataclass(frozen=True)
class Posterior:
    searches: list[Assignments]
    joint: list[Float[np.ndarray, " choices"]]  # that a hypothesis holds, with each choice
    boxes: Boxes  # the likeliest first
    chances: PerBox

    @property
    def absence(self) -> float:
        return float(sum(chances[-1] for chances in self.joint))

    @property
    def is_absent(self) -> bool:
        return self.absence > _ABSENT or not len(self.boxes)

    def best(self) -> tuple[Assignments, int, float]:
        """The search that does most for the answer, its choice, and its own probability."""
        options = []
        for search, chances in zip(self.searches, self.joint, strict=True):
            boxes = search.hypothesis.candidates.boxes
            agrees = (
                [-1] if self.is_absent else np.flatnonzero(iou_xyxy(boxes, self.boxes[0]) > _SAME)
            )
            options += [(chances[i], search, i % len(chances), chances.sum()) for i in agrees]
        _, search, choice, chance = max(options, key=lambda option: option[0])
        return search, int(choice), float(chance)


def posterior(hypotheses: Sequence[Hypothesis], weights: Weights) -> Posterior:
    searches = [assign(hypothesis, weights) for hypothesis in hypotheses]
    total = logsumexp(np.concatenate([search.by_choice for search in searches]))
    joint = [np.exp(search.by_choice - total) for search in searches]
    boxes = np.concatenate([hypothesis.candidates.boxes for hypothesis in hypotheses])
    # Hypotheses share boxes. Each goes to the first of its copies.
    first = (iou_xyxy(boxes[:, None], boxes) > _SAME).argmax(0) if len(boxes) else np.zeros(0, int)
    chances = np.bincount(first, np.concatenate([chances[:-1] for chances in joint]))
    order = [i for i in np.argsort(-chances, kind="stable") if i in first]
    return Posterior(searches, joint, boxes[order], chances[order])
