"""Intervals, paired tests and the spread over seeds.

Queries about one photo are right or wrong together, so the unit that is resampled is the image.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse
import scipy.stats
from jaxtyping import Float, Int

from data_pipelines.errors import UserError
from skvg_jax.scoring.criteria import Row, percent_of

_RESAMPLES = 2000


def over_seeds(rows: Sequence[Row]) -> list[Row]:
    """Rows with the same labels become their mean, with the standard deviation between them."""
    alike = defaultdict(list)
    for row in rows:
        alike[row.label, row.criterion, row.group].append(row)

    def merged(runs: list[Row]) -> Row:
        samples = {c: np.mean([run.samples[c] for run in runs], 0) for c in runs[0].samples}
        figures = {c: [x for run in runs if (x := run.percent[c]) is not None] for c in samples}
        return replace(
            runs[0],
            percent=percent_of(samples),
            samples=samples,
            unanswered=max(run.unanswered or 0 for run in runs),
            spread={c: float(np.std(x, ddof=1)) if x[1:] else None for c, x in figures.items()},
            notes={"runs": len(runs)},
        )

    return list(map(merged, alike.values()))


def with_intervals(rows: Sequence[Row]) -> list[Row]:
    """95% percentile intervals. A column with fewer than two images has none."""
    images = rows[0].images
    samples = np.array([x for row in rows for x in row.samples.values()]).T
    sums, counts = _by_image(np.nan_to_num(samples), images), _by_image(~np.isnan(samples), images)

    def percent(
        drawn: Int[np.ndarray, "... images"], axis: int
    ) -> Float[np.ndarray, "columns ..."]:
        times = np.apply_along_axis(np.bincount, axis, drawn, minlength=len(sums))
        return (100 * (times @ sums) / (times @ counts)).T

    ends = np.full((samples.shape[1], 2), np.nan)
    with warnings.catch_warnings(action="ignore"):  # a resample may miss all of a small column
        if len(sums) > 1:
            options = {"n_resamples": _RESAMPLES, "batch": 250, "method": "percentile", "rng": 0}
            drawn = scipy.stats.bootstrap((np.arange(len(sums)),), percent, **options)
            ends = np.nanpercentile(drawn.bootstrap_distribution, (2.5, 97.5), axis=-1).T
    enough = (counts > 0).sum(0) > 1
    found = (tuple(pair) if ok else None for pair, ok in zip(ends.tolist(), enough, strict=True))
    return [replace(row, intervals={column: next(found) for column in row.samples}) for row in rows]


def against(rows: Sequence[Row], number: int) -> list[Row]:
    """Each row's lead in `overall` over row `number`, and a two-sided permutation test of it."""
    if not 1 <= number <= len(rows):
        raise UserError(f"--against takes a row's id, from 1 to {len(rows)}.")
    base = rows[number - 1]

    def compared(row: Row) -> dict[str, float | None]:
        gaps = row.samples["overall"] - base.samples["overall"]
        if row is base or np.isnan(gaps).all():
            return {"difference": None, "p_value": None}
        by_image = _by_image(np.nan_to_num(gaps), row.images)
        p_value = 1.0
        if len(differing := by_image[np.abs(by_image) > 1e-9]) > 1:
            options = {"permutation_type": "samples", "n_resamples": _RESAMPLES - 1, "rng": 0}
            p_value = scipy.stats.permutation_test(
                (differing,), np.sum, batch=250, **options
            ).pvalue
        return {"difference": float(100 * np.nanmean(gaps)), "p_value": float(p_value)}

    return [replace(row, notes={**row.notes, **compared(row)}) for row in rows]


def _by_image(
    values: Float[np.ndarray, "records ..."], images: Sequence[str]
) -> Float[np.ndarray, "images ..."]:
    _, image = np.unique(images, return_inverse=True)
    return scipy.sparse.csr_array((np.ones(len(image)), (image, np.arange(len(image))))) @ values
