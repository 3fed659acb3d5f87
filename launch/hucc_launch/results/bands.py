"""The mean and the range of a config's curves over its seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hucc_launch.folders.record import Cause, State
from hucc_launch.results.runs import Run
from hucc_launch.results.series import MOST_POINTS, Floats, Points

# Seeds begin and end a few steps apart, which would draw a spike. This is a share of the curve.
_NEARLY = 0.05


class Band(NamedTuple):
    steps: Floats
    mean: Floats
    low: Floats  # the minimum over seeds
    high: Floats
    # The steps after which the mean lacks a seed, so that it may jump.
    failures: list[float]  # one for each seed that failed or diverged
    stops: list[float]  # the first at which any other seed has stopped, or has not yet come further


@np.errstate(over="ignore")
def band(runs: Sequence[Run], metric: str, most_points: int = MOST_POINTS) -> Band | None:
    """Returns the mean and range of the runs' curves, interpolated to common steps.

    A seed that is done keeps its last value, or the mean would drop each time that one succeeds and
    stops early. Any other counts only up to its last step.
    """
    curves = [run.curves.points(metric) for run in runs]
    if not len(steps := _common_steps(curves, most_points)):
        return None
    rows, failures, stops = [], [], []
    for run, (own, values) in zip(runs, curves, strict=True):
        last = own[-1] if len(own) else -math.inf
        leaves_at = float(steps[max(0, np.searchsorted(steps, last, "right") - 1)])
        is_short, has_failed = last < steps[-1] - _NEARLY * np.ptp(steps), _has_failed(run, metric)
        leaves = is_short and (has_failed or run.state is not State.DONE)
        if len(own):
            rows.append(np.interp(steps, own, values, np.nan, np.nan if leaves else None))
        if has_failed:
            failures.append(leaves_at)
        elif leaves and len(own):
            stops.append(leaves_at)
    mean, low, high = np.nanmean(rows, 0), np.nanmin(rows, 0), np.nanmax(rows, 0)
    return Band(steps, mean, low, high, failures, sorted(stops)[:1])


def _common_steps(curves: Sequence[Points], most_points: int) -> Floats:
    if not (every := [steps for steps, _ in curves if len(steps)]):
        return np.empty(0)
    steps, all_begun = np.unique(np.concatenate(every)), max(each[0] for each in every)
    if all_begun - steps[0] < _NEARLY * np.ptp(steps):
        steps = steps[steps >= all_begun]
    if len(steps) > most_points:
        steps = steps[np.linspace(0, len(steps) - 1, most_points).round().astype(int)]
    return steps


def _has_failed(run: Run, metric: str) -> bool:
    """Whether it has failed or diverged. The cluster's failure says nothing about the config."""
    if run.state is State.FAILED:
        return run.status.cause is not Cause.CLUSTER
    return math.isnan(run.curves.last_value(metric) or 0)
