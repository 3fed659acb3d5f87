"""Expands a sweep into runs: a grid, zipped values, or a seeded random search."""

import itertools
import math
from collections.abc import Collection, Sequence

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import is_seed, is_task
from hucc_launch.common.text import counted
from hucc_launch.search.keys import SweeperKeys
from hucc_launch.search.space import Dimension, distinct_draws

MAX_RUNS = 100_000

Axis = list[list[str]]  # the overrides for each point along one axis of the grid


def expand(
    overrides: Sequence[Override],
    zipped: Sequence[Sequence[str]] = (),
    samples: int | None = None,
    seed: int = 0,
    seed_keys: Collection[str] = (),
    is_adaptive: bool = False,
    task_keys: Collection[str] | None = None,
) -> list[list[str]]:
    """Returns each run's overrides.

    The keys in each group of `zipped` vary together. With `samples`, that many different configs
    are drawn, and each is combined with the grid of all other keys.
    """
    by_key = {override.get_key_element().lstrip("+"): override for override in overrides}
    drawn = drawn_keys(overrides, samples, seed_keys, is_adaptive, task_keys)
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
    space = [dimension_of(override) for override in drawn.values()]
    draws = itertools.islice(distinct_draws(space, seed), samples or 1)
    return [[*itertools.chain(*points)] for points in itertools.product(draws, *axes.values())]


def small_space_note(
    overrides: Sequence[Override], keys: SweeperKeys, seed_keys: Collection[str]
) -> str | None:
    """Says so if there are fewer configs to draw than the command asks for."""
    drawn = drawn_keys(overrides, keys.samples, seed_keys, task_keys=keys.task_keys)
    space = [dimension_of(each) for each in drawn.values()]
    sizes = (len(set(key.choices) or key.values) or math.inf for key in space)
    if space and (size := math.prod(sizes)) < (keys.samples or 0):
        return (
            f"hydra.sweeper.samples is {keys.samples:,}, but the space has only "
            f"{counted(int(size), 'config')}. Each is taken once."
        )
    return None


def drawn_keys(
    overrides: Sequence[Override],
    samples: int | None,
    seed_keys: Collection[str] = (),
    is_adaptive: bool = False,
    task_keys: Collection[str] | None = None,
) -> dict[str, Override]:
    """Returns the keys with interval() or choice(), and perhaps those with range().

    A range of seeds or tasks is always a list. So is any range beside a drawn key in a plain sweep.
    """
    by_key = {override.get_key_element().lstrip("+"): override for override in overrides}
    drawn = {key for key, override in by_key.items() if _is_random(override, samples)}
    if samples is not None and (is_adaptive or not drawn):
        ranges = (key for key, each in by_key.items() if isinstance(each.value(), RangeSweep))
        drawn |= {key for key in ranges if not (is_seed(key, seed_keys) or is_task(key, task_keys))}
    return {key: override for key, override in by_key.items() if key in drawn}


def _is_random(override: Override, samples: int | None) -> bool:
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
    if isinstance(sweep, RangeSweep):
        return _range_dimension(override, sweep)
    if not isinstance(sweep, IntervalSweep):
        return Dimension(key, list(override.sweep_string_iterator()))
    assert sweep.start is not None
    assert sweep.end is not None
    if "log" in sweep.tags and min(sweep.start, sweep.end) <= 0:
        raise LaunchError(f"{override.input_line}: a log interval needs both ends above 0.")
    is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
    return Dimension(key, (), sweep.start, sweep.end, "log" in sweep.tags, is_whole)


def _range_dimension(override: Override, sweep: RangeSweep) -> Dimension:
    key, values = override.get_key_element(), sweep.range()
    if isinstance(values, range) and abs(values.step) == 1 and len(values) > 1:
        low, high = sorted((values[0], values[-1]))
        is_log = "log" in sweep.tags and low > 0
        return Dimension(key, (), low, high, is_log, is_whole=True)
    # Hydra's sums of floats give 0.30000000000000004.
    first = itertools.islice(values, MAX_RUNS + 1)
    numbers = sorted(float(f"{v:.14g}") if isinstance(v, float) else v for v in first)
    if not 0 < len(numbers) <= MAX_RUNS:
        raise LaunchError(
            f"{override.input_line}: a range with a step should have from 1 to {MAX_RUNS:,} "
            "values. For more, write interval(LOW,HIGH) or int(interval(LOW,HIGH))."
        )
    return Dimension(key, list(map(str, numbers)), numbers[0], numbers[-1])


def _refuse_over_limit(runs: int) -> None:
    if runs > MAX_RUNS:
        raise LaunchError(
            f"This sweep has more than {MAX_RUNS:,} runs, which is the limit. Sweep fewer values, "
            "or draw some at random with hydra.sweeper.samples."
        )
