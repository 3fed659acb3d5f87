"""Statistics over a config's seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hucc_launch.results.series import MOST_POINTS, Points

_RESAMPLES = 10_000

Floats = NDArray[np.float64]


class Estimate(NamedTuple):
    mean: float
    iqm: float
    ci_low: float  # the confidence interval is for the mean
    ci_high: float


class Band(NamedTuple):
    steps: Floats
    mean: Floats
    low: Floats  # the minimum over seeds
    high: Floats


def estimate(scores: Sequence[float]) -> Estimate:
    """Returns the mean, the interquartile mean and a 95% percentile bootstrap interval.

    The resampling is seeded, so the same scores always give the same report.
    """
    ordered, count = np.sort(np.asarray(scores, np.float64)), len(scores)
    means = np.random.default_rng(0).choice(ordered, (_RESAMPLES, count)).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    middle = ordered[count // 4 : count - count // 4]
    rounding = 1e-14 * np.abs(ordered).max()  # the rounding error of scores that sum to zero
    found = ordered.mean(), middle.mean(), low, high
    return Estimate(*(0.0 if abs(value) < rounding else float(value) for value in found))


def band(curves: Sequence[Points]) -> Band | None:
    """Returns the mean and range of the curves, interpolated to common steps.

    A curve counts only between its own first and last steps.
    """
    if not (curves := [curve for curve in curves if curve[0]]):
        return None
    steps = np.unique(np.concatenate([np.asarray(each, np.float64) for each, _ in curves]))
    # Seeds' first points are often a few steps apart, which would draw a spike.
    all_begun = max(each[0] for each, _ in curves)
    if all_begun - steps[0] < 0.01 * (steps[-1] - steps[0]):
        steps = steps[steps >= all_begun]
    if len(steps) > MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, MOST_POINTS).round().astype(int)]
    values = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
    return Band(steps, np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0))
