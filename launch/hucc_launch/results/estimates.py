"""Statistics over seeds: intervals, tests between configs, and bands around curves.

The distributions come from scipy.special. Importing scipy.stats takes four times as long, 0.85 s,
which would more than double the time of a small report.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hucc_launch.results.series import MOST_POINTS, Floats, Points

_ALPHA, _POWER = 0.05, 0.8
Samples = Sequence[Sequence[float]]  # each config's scores, at least two, with the best first


class Estimate(NamedTuple):
    mean: float
    iqm: float
    ci_low: float | None  # the confidence interval is for the mean, and needs two seeds
    ci_high: float | None


class Band(NamedTuple):
    steps: Floats
    mean: Floats
    low: Floats  # the minimum over seeds
    high: Floats


def estimate(scores: Sequence[float]) -> Estimate:
    """Returns the mean, the interquartile mean and Student's 95% interval."""
    ordered, count = np.sort(np.asarray(scores, np.float64)), len(scores)
    rounding = 1e-14 * np.abs(ordered).max()  # the rounding error of scores that sum to zero
    found = ordered.mean(), ordered[count // 4 : count - count // 4].mean()
    mean, iqm = (0.0 if abs(value) < rounding else float(value) for value in found)
    if count < 2:
        return Estimate(mean, iqm, None, None)
    from scipy import special  # only now, as a run that streams its own curves may lack SciPy

    half = float(special.stdtrit(count - 1, 1 - _ALPHA / 2) * ordered.std(ddof=1) / count**0.5)
    return Estimate(mean, iqm, mean - half, mean + half)


def p_values(samples: Samples) -> list[float | None]:
    """Returns Welch's two-sided p against the first, with Bonferroni's correction for all pairs.

    It is None for the first itself, and where neither sample has any spread.
    """
    n, gap, variance = _moments(samples)
    corrected = math.comb(len(samples), 2) * 2 * _welch(n, abs(gap), variance)
    return [None, *(None if math.isnan(p) else min(1.0, p) for p in corrected[1:].tolist())]


def worse_than_first(samples: Samples) -> list[bool]:
    """Returns which samples have a lower mean than the first.

    The first was picked as the best, so with m samples, the level is divided among all m (m - 1)
    ordered pairs. As in Holm's method, the clearest loser is dropped, and the rest are retested.

    Half of the level goes to a test of the pair alone, which must pass both Welch's and Student's
    t-test. The other half goes to a t-test that has more degrees of freedom, as it takes the pooled
    variance of the remaining samples, or the variance of either of the pair if that is larger.

    The textbook tests fail at a sweep's usual size. With 20 configs of 3 seeds, Welch's with Holm's
    correction misses two thirds of the gaps of eight standard deviations, and if the spreads
    differ, Tukey's gives a false verdict in a third of sweeps. See benchmarks/report_statistics.py.
    """
    n, gap, variance = _moments(samples)
    squares, inverse, freedom = (n - 1) * variance, 1 / n + 1 / n[0], n + n[0] - 2
    student = _t_test(gap, (squares + squares[0]) / freedom * inverse, freedom)
    # Scores without any spread show a difference only if there are three on each side.
    without_spread = np.where(np.minimum(n, n[0]) > 2, 0, 1)
    alone = np.maximum(_welch(n, gap, variance), student)
    alone = np.where(variance + variance[0] > 0, alone, without_spread)
    left = np.ones(len(samples), bool)
    while (m := left.sum()) > 1:
        p = alone
        if m > 2:
            degrees = (n - 1)[left].sum()
            largest = np.maximum(variance, max(squares[left].sum() / degrees, variance[0]))
            pooled = np.where(largest > 0, _t_test(gap, largest * inverse, degrees), without_spread)
            p = 2 * np.minimum(alone, pooled)
        p = np.where(left & (gap > 0), p, math.inf)
        if p.min() > _ALPHA / (m * (m - 1)):
            break
        left[p.argmin()] = False
    return [not each for each in left]


def _moments(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Returns each sample's size, how far its mean lies below the first's, and its variance."""
    means = np.array([np.mean(each) for each in samples])
    variance = np.array([np.var(each, ddof=1) if np.ptp(each) else 0.0 for each in samples])
    return np.array([len(each) for each in samples], float), means[0] - means, variance


@np.errstate(divide="ignore", invalid="ignore")
def _welch(n: Floats, gap: Floats, variance: Floats) -> Floats:
    squared_error = variance / n + variance[0] / n[0]
    share = variance / n / squared_error
    return _t_test(gap, squared_error, 1 / (share**2 / (n - 1) + (1 - share) ** 2 / (n[0] - 1)))


@np.errstate(divide="ignore", invalid="ignore")
def _t_test(gap: Floats, squared_error: Floats, freedom: Floats | float) -> Floats:
    """Returns the one-sided p."""
    from scipy import special

    return np.asarray(special.stdtr(freedom, -gap / np.sqrt(squared_error)))


def seeds_to_separate(best: Sequence[float], other: Sequence[float], configs: int) -> float:
    """Returns about how many seeds each would need for a verdict, if the gap is what it seems."""
    from scipy import special

    gap, spread = np.mean(best) - np.mean(other), np.var(best, ddof=1) + np.var(other, ddof=1)
    if not gap:
        return math.inf
    level = _ALPHA / (configs * (configs - 1)) / (2 if configs > 2 else 1)
    z = special.ndtri(1 - level)
    # The last term corrects the normal approximation for few degrees of freedom (Guenther, 1981).
    needed = math.ceil((z + special.ndtri(_POWER)) ** 2 * spread / gap**2 + z**2 / 4)
    return int(max(needed, min(len(best), len(other)) + 1))


def band(curves: Sequence[Points], most_points: int = MOST_POINTS) -> Band | None:
    """Returns the mean and range of the curves, interpolated to common steps.

    A curve counts only between its own first and last steps.
    """
    if not (curves := [curve for curve in curves if len(curve[0])]):
        return None
    steps = np.unique(np.concatenate([np.asarray(each, np.float64) for each, _ in curves]))
    # Seeds' first points are often a few steps apart, which would draw a spike.
    all_begun = max(each[0] for each, _ in curves)
    if all_begun - steps[0] < 0.01 * (steps[-1] - steps[0]):
        steps = steps[steps >= all_begun]
    if len(steps) > most_points:
        steps = steps[np.linspace(0, len(steps) - 1, most_points).round().astype(int)]
    values = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
    return Band(steps, np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0))
