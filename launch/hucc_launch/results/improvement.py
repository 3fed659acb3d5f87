"""The interval of the probability that a run of one config beats a run of another."""

from collections.abc import Sequence
from statistics import NormalDist

from hucc_launch.results.aggregates import Overall
from hucc_launch.results.estimates import ALPHA

_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def improvement_interval(row: Overall, other: Overall) -> tuple[float, float] | None:
    """Returns the interval of `row.improvement_over(other)`, if they are two configs with one."""
    if row is other or (chance := row.improvement_over(other)) is None:
        return None
    pairs = zip(row.normalised, other.normalised, strict=True)
    return chance_interval(chance, [min(map(len, pair)) for pair in pairs])


def chance_interval(chance: float, seeds: Sequence[int]) -> tuple[float, float]:
    """Returns a 95% interval for the mean over tasks of Mann and Whitney's probability.

    `seeds` has, for each task, the runs of the config that has fewer. With n of them, a task's
    estimate varies at most as a share of n coin tosses does, whatever the scores' distributions
    (Birnbaum and Klose, 1957). So this is Wilson's interval for that many tosses. A bootstrap would
    give no width whenever all of a few seeds beat all of the others.
    """
    tosses = len(seeds) ** 2 / sum(1 / count for count in seeds)
    prior = _Z**2 / tosses
    centre = (chance + prior / 2) / (1 + prior)
    half = (prior * chance * (1 - chance) + prior**2 / 4) ** 0.5 / (1 + prior)
    return max(0.0, min(chance, centre - half)), min(1.0, max(chance, centre + half))
