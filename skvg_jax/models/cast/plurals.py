"""Which boxes a query for several things gets."""

import numpy as np

from data_pipelines.corpus.labels import COUNTS
from skvg_jax.core.boxes import iou_xyxy
from skvg_jax.models.cast.assignment import score
from skvg_jax.models.cast.posterior import Posterior
from skvg_jax.models.cast.priors import Weights

_SHARE = 0.1  # of the best box's probability


def every_box(found: Posterior, count: str, weights: Weights) -> list[int]:
    """Places in `found.boxes`. `count` is how many the query asks for."""
    likely = found.chances >= _SHARE * found.chances[0]
    hypothesis = found.best()[0].hypothesis
    meant, candidates = hypothesis.meant, hypothesis.candidates
    if meant.plural or not meant.in_story:
        # A small one is far less likely than a large one to be *the* racket, but is a racket.
        said = [f for f in hypothesis.factors if f.phrase and f.characters == (meant,) and f.tables]
        fit = sum((score(factor, weights)[:-1] for factor in said), np.zeros(len(candidates)))
        sure = candidates.probability > 0.5
        fitting = candidates.boxes[sure & (fit > fit.max(where=sure, initial=-np.inf) - 2.5)]
        likely |= (iou_xyxy(found.boxes[:, None], fitting) > 0.9).any(-1)
    if count == "all":
        return np.flatnonzero(likely).tolist()
    wanted = COUNTS.index(count) + 1
    return sorted(np.argsort(~likely, kind="stable")[:wanted].tolist())
