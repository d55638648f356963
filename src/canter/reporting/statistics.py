"""Scores over seeds and tasks, with the intervals of Agarwal et al. (2021).

Scores are arrays [..., seeds, tasks]. Every interval is for 95% confidence.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FEWEST_SEEDS = 3  # For an interval.
ENOUGH_SEEDS = 10  # Below this, bootstrap intervals are known to be too narrow.
RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def median(scores: np.ndarray) -> np.ndarray:
    """Of the tasks' means or, on a single task, of the seeds."""
    return np.median(scores[..., 0] if scores.shape[-1] == 1 else scores.mean(-2), -1)


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean((-2, -1))


AGGREGATES = {"iqm": interquartile_mean, "median": median, "mean": mean}


def _resampled(scores: np.ndarray) -> np.ndarray:
    """The stratified bootstrap: seeds are drawn with replacement, for each task on its own."""
    picks = np.random.default_rng(0).integers(len(scores), size=(RESAMPLES, *scores.shape))
    return np.take_along_axis(scores[None], picks, 1)


def _bounds(values: np.ndarray) -> np.ndarray:
    return np.percentile(values, [2.5, 97.5], axis=0)


def estimate(scores: np.ndarray, aggregate: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    if len(scores) < FEWEST_SEEDS:
        return Estimate(float(aggregate(scores)))
    return Estimate(float(aggregate(scores)), *_bounds(aggregate(_resampled(scores))).tolist())


def profile(scores: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The share of scores above each level, and its bounds [2, levels]."""

    def shares(values: np.ndarray) -> np.ndarray:
        return np.stack([mean(values > level) for level in levels], -1)

    return shares(scores), _bounds(shares(_resampled(scores))) if len(
        scores
    ) >= FEWEST_SEEDS else None


def improvement(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The chance that a seed of the first beats one of the second on a random task. Ties halve."""
    wins = (np.sign(first[:, None] - second[None]) + 1) / 2
    if min(len(first), len(second)) < FEWEST_SEEDS:
        return Estimate(float(wins.mean()))
    rng, chances = np.random.default_rng(0), np.zeros(RESAMPLES)
    for task in np.moveaxis(wins, -1, 0):
        rows, columns = (rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) for n in task.shape)
        chances += ((rows @ task) * columns).sum(1) / wins.size
    return Estimate(float(wins.mean()), *_bounds(chances).tolist())


def band(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the lines [seeds, points] that are not NaN, and how far its interval reaches.

    That is by Student's t, and NaN where there are too few.
    """
    from scipy.special import stdtrit

    counts = np.isfinite(lines).sum(0)
    with np.errstate(all="ignore"):
        centre = np.nansum(lines, 0) / counts
        error = np.sqrt(np.nansum((lines - centre) ** 2, 0) / (counts - 1) / counts)
    return centre, np.where(counts >= FEWEST_SEEDS, stdtrit(counts - 1, 0.975) * error, np.nan)
