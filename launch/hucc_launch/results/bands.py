"""The mean of a config's curves over its seeds, and a band around it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hucc_launch.folders.record import Cause, State
from hucc_launch.results.estimates import ALPHA
from hucc_launch.results.runs import Run
from hucc_launch.results.series import MOST_POINTS, Floats, Points

# Seeds begin and end a few steps apart, which would draw a spike. This is a share of the curve.
_NEARLY = 0.05
KINDS = {"ci": "95% confidence interval", "se": "standard error", "range": "range"}


class Band(NamedTuple):
    steps: Floats
    mean: Floats
    low: Floats  # where one seed is left, both edges are the mean
    high: Floats
    extents: list[tuple[float, float]]  # the lowest and highest value of each seed that has any
    # The steps after which the mean lacks a seed, so that it may jump.
    failures: list[float]  # one for each seed that failed or diverged
    stops: list[float]  # the first at which any other seed has stopped, or has not yet come further


@np.errstate(over="ignore", invalid="ignore")
def band(
    runs: Sequence[Run], metric: str, kind: str = "ci", most_points: int = MOST_POINTS
) -> Band | None:
    """Returns the mean of the runs' curves at common steps, with a band of one of the `KINDS`.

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
    if kind != "range" and len(rows) > 1:
        half = _half_width(np.array(rows) - mean, kind)
        low, high = mean - half, mean + half
    extents = [(float(values.min()), float(values.max())) for _, values in curves if len(values)]
    return Band(steps, mean, low, high, extents, failures, sorted(stops)[:1])


def _half_width(deviations: Floats, kind: str) -> Floats:
    """Returns the standard error, or Student's margin, of the seeds that each step has.

    `deviations` is [seeds, steps], from the mean. It is NaN where a seed has no value.
    """
    counts = np.maximum(2, (~np.isnan(deviations)).sum(0))
    error: Floats = np.hypot.reduce(np.nan_to_num(deviations), 0) / np.sqrt(counts * (counts - 1))
    if kind == "ci":
        from scipy import special  # only now, as a run that streams its own curves may lack SciPy

        error *= special.stdtrit(counts - 1, 1 - ALPHA / 2)
    return error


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
