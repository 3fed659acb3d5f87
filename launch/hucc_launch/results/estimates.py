"""Statistics over seeds: intervals, and tests between configs.

The distributions come from scipy.special. Importing scipy.stats takes four times as long, 0.85 s,
which would more than double the time of a small report. No score is squared, since one that has
blown up to 1e300 would overflow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hucc_launch.results.series import Floats

ALPHA = 0.05
_ROUNDING = 1e-12  # numbers that differ by this share of their size are equal


class Estimate(NamedTuple):
    mean: float
    iqm: float
    ci_low: float | None  # the confidence interval is for the mean, and needs scores that differ
    ci_high: float | None


class Moments(NamedTuple):
    """What a t-test needs to know of a sample."""

    size: float
    mean: float
    spread: float  # the standard deviation

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Moments":
        if are_equal(min(scores), max(scores)):
            return cls(len(scores), float(scores[0]), 0)
        mean, count = _mean(scores), len(scores)
        spread = 2 * math.hypot(*((score / 2 - mean / 2) / (count - 1) ** 0.5 for score in scores))
        return cls(count, mean, spread)

    @property
    def margin(self) -> float | None:
        """Half the width of Student's 95% interval. Scores that are all equal give no interval."""
        if not self.spread:
            return None
        from scipy import special  # only now, as a run that streams its own curves may lack SciPy

        half = float(special.stdtrit(self.size - 1, 1 - ALPHA / 2)) * self.spread / self.size**0.5
        return half if math.isfinite(abs(self.mean) + half) else None


def are_equal(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_ROUNDING)


def estimate(scores: Sequence[float]) -> Estimate:
    """Returns the mean, the interquartile mean and Student's 95% interval."""
    ordered, cut, moments = sorted(map(float, scores)), len(scores) // 4, Moments.of(scores)
    middle = ordered[cut : len(ordered) - cut]
    mean, iqm = _or_zero(moments.mean, ordered), _or_zero(Moments.of(middle).mean, middle)
    if (half := moments.margin) is None:
        return Estimate(mean, iqm, None, None)
    return Estimate(mean, iqm, mean - half, mean + half)


def _mean(scores: Sequence[float]) -> float:
    scale = 1 << len(scores).bit_length()  # which rounds nothing, and keeps the sum finite
    return math.fsum(score / scale for score in scores) / len(scores) * scale


def _or_zero(mean: float, scores: Sequence[float]) -> float:
    """Drops the rounding error of scores that sum to zero."""
    return 0.0 if abs(mean) < 1e-14 * max(map(abs, scores)) else mean


def p_values(samples: Sequence[Moments]) -> list[float | None]:
    """Returns Welch's two-sided p against the first, with Bonferroni's correction for all pairs.

    It is None for the first itself, and where neither sample has any spread.
    """
    n, gap, spread = _columns(samples)
    corrected = math.comb(len(samples), 2) * 2 * _welch(n, abs(gap), spread)
    return [None, *(None if math.isnan(p) else min(1.0, p) for p in corrected[1:].tolist())]


@np.errstate(over="ignore")
def worse_than_first(samples: Sequence[Moments], looks: int = 1) -> list[bool]:
    """Returns which samples have a lower mean than the first. Each has at least two scores.

    The first was picked as the best, so with m samples, the level is divided among all m (m - 1)
    ordered pairs. As in Holm's method, the clearest loser is dropped, and the rest are retested.
    It is also divided among the `looks` at which a race could have ended the samples.

    Half of the level goes to a test of the pair alone, which must pass both Welch's and Student's
    t-test. The other half goes to a t-test that has more degrees of freedom, as it takes the pooled
    variance of the remaining samples, or the variance of either of the pair if that is larger.

    The textbook tests fail at a sweep's usual size. With 20 configs of 3 seeds, Welch's with Holm's
    correction misses two thirds of the gaps of eight standard deviations, and if the spreads
    differ, Tukey's gives a false verdict in a third of sweeps. See benchmarks/report_statistics.py.
    """
    n, gap, spread = _columns(samples)
    norms, to_error, freedom = np.sqrt(n - 1) * spread, np.sqrt(1 / n + 1 / n[0]), n + n[0] - 2
    student = _t_test(gap, np.hypot(norms, norms[0]) / np.sqrt(freedom) * to_error, freedom)
    # Scores without any spread show a difference only if there are three on each side.
    without_spread = np.where(np.minimum(n, n[0]) > 2, 0, 1)
    alone = np.maximum(_welch(n, gap, spread), student)
    alone = np.where(spread + spread[0] > 0, alone, without_spread)
    left = np.ones(len(samples), bool)
    while (m := left.sum()) > 1:
        p = alone
        if m > 2:
            degrees = (n - 1)[left].sum()
            common = np.hypot.reduce(norms[left]) / np.sqrt(degrees)
            largest = np.maximum(spread, max(common, spread[0]))
            pooled = _t_test(gap, largest * to_error, degrees)
            p = 2 * np.minimum(alone, np.where(largest > 0, pooled, without_spread))
        p = np.where(left & (gap > 0), p, math.inf)
        if p.min() > ALPHA / (m * (m - 1) * looks):
            break
        left[p.argmin()] = False
    return [not each for each in left]


def _columns(samples: Sequence[Moments]) -> tuple[Floats, Floats, Floats]:
    """Returns each sample's size, how far its mean lies below the first's, and its spread."""
    best = samples[0].mean
    rows = [(n, 0 if are_equal(best, mean) else best - mean, spread) for n, mean, spread in samples]
    n, gap, spread = np.array(rows, float).T
    return n, gap, spread


@np.errstate(all="ignore")
def _welch(n: Floats, gap: Floats, spread: Floats) -> Floats:
    own = spread / np.sqrt(n)
    error = np.hypot(own, own[0])
    share = (own / error) ** 2
    return _t_test(gap, error, 1 / (share**2 / (n - 1) + (1 - share) ** 2 / (n[0] - 1)))


@np.errstate(all="ignore")
def _t_test(gap: Floats, error: Floats, freedom: Floats | float) -> Floats:
    """Returns the one-sided p."""
    from scipy import special

    return np.asarray(special.stdtr(freedom, -gap / error))
