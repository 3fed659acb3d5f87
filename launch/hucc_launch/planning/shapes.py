"""Expands a sweep into runs: a grid, zipped values, or a seeded random search."""

import itertools
import math
from collections.abc import Sequence

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override

from hucc_launch.common.errors import LaunchError
from hucc_launch.search.space import Dimension, draw

MAX_RUNS = 100_000

Axis = list[list[str]]  # the overrides for each point along one axis of the grid


def expand(
    overrides: Sequence[Override],
    zipped: Sequence[Sequence[str]] = (),
    samples: int | None = None,
    seed: int = 0,
) -> list[list[str]]:
    """Returns each run's overrides.

    The keys in each group of `zipped` vary together. With `samples`, interval() and choice() are
    sampled that many times, and each sample is combined with the grid of all other keys.
    """
    by_key = {override.get_key_element().lstrip("+"): override for override in overrides}
    drawn = [key for key, override in by_key.items() if is_random(override, samples)]
    if samples is not None and (samples < 1 or not drawn):
        raise LaunchError(
            "hydra.sweeper.samples: should be at least 1, with something to draw, such as "
            "'optim.lr=tag(log,interval(1e-4,1e-2))'."
        )
    _refuse_over_limit(samples or 1)
    axes = {key: _points(override) for key, override in by_key.items() if key not in drawn}
    for group in zipped:
        axes = _zip(axes, group)
    _refuse_over_limit((samples or 1) * math.prod(map(len, axes.values())))
    space = [dimension_of(by_key[key]) for key in drawn]
    draws = [draw(space, seed, index) for index in range(samples or 1)]
    return [[*itertools.chain(*points)] for points in itertools.product(draws, *axes.values())]


def is_random(override: Override, samples: int | None) -> bool:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep) and samples is None:
        raise LaunchError(
            f"{override.input_line}: an interval needs a number of samples. Set one, such as "
            "hydra.sweeper.samples=20."
        )
    is_choice = isinstance(sweep, ChoiceSweep) and not sweep.simple_form
    return samples is not None and (is_choice or isinstance(sweep, IntervalSweep))


def _points(override: Override) -> Axis:
    if not override.is_sweep_override():
        return [[str(override.input_line)]]
    values = list(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))
    if not values:
        raise LaunchError(f"{override.input_line}: has no values.")
    return [[f"{override.get_key_element()}={value}"] for value in values]


def _zip(axes: dict[str, Axis], group: Sequence[str]) -> dict[str, Axis]:
    if unknown := [key for key in group if key not in axes]:
        raise LaunchError(f"hydra.sweeper.zip: {unknown[0]} is not among the keys swept in a grid.")
    if len({len(axes[key]) for key in group}) > 1:
        counts = ", ".join(f"{key} has {len(axes[key])}" for key in group)
        raise LaunchError(
            f"hydra.sweeper.zip: zipped keys need the same number of values, but {counts}."
        )
    together = zip(*(axes[key] for key in group), strict=True)
    joined = [[*itertools.chain(*points)] for points in together]
    return {k: joined if k == group[0] else axis for k, axis in axes.items() if k not in group[1:]}


def dimension_of(override: Override) -> Dimension:
    key, sweep = override.get_key_element(), override.value()
    if not isinstance(sweep, IntervalSweep):
        return Dimension(key, list(override.sweep_string_iterator()))
    assert sweep.start is not None
    assert sweep.end is not None
    if "log" in sweep.tags and min(sweep.start, sweep.end) <= 0:
        raise LaunchError(f"{override.input_line}: a log interval needs both ends above 0.")
    is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
    return Dimension(key, (), sweep.start, sweep.end, "log" in sweep.tags, is_whole)


def _refuse_over_limit(runs: int) -> None:
    if runs > MAX_RUNS:
        raise LaunchError(
            f"This sweep has more than {MAX_RUNS:,} runs, which is the limit. Sweep fewer values, "
            "or draw some at random with hydra.sweeper.samples."
        )
