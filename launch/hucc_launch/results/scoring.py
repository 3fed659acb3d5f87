"""How a run's curve becomes one number."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hucc_launch.folders.record import State
from hucc_launch.results.runs import Run
from hucc_launch.results.series import Floats

# Runs log a little past each multiple of their interval, by up to about this share of it.
_JITTER = 0.25


class Scoring(NamedTuple):
    """A metric, and how it is averaged. A run that has ended early keeps its last value."""

    metric: str
    maximize: bool
    last: int = 1  # the number of final values to average
    is_area: bool = False
    steps: tuple[float, ...] = ()  # those of the final values, or the area's ends; see `over`
    is_given: bool = False  # whether the report's own command has given the direction

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1

    def __str__(self) -> str:
        name = f"Final {self.metric}"
        if self.is_area:
            name = f"Mean {self.metric} over training"
        elif self.last > 1:
            name = f"Mean of the last {len(self.steps) or self.last} {self.metric}"
        if self.steps:
            name += f" (steps {self.steps[0]:,.0f} to {self.steps[-1]:,.0f})"
        return f"{name}, {'higher' if self.maximize else 'lower'} is better"

    def over(self, runs: Iterable[Run]) -> "Scoring":
        """Returns this scoring, with the steps over which all of these runs are compared."""
        if not self.is_area and self.last == 1:
            return self
        scored = [run for run in runs if run.status.finished and self._latest(run) is not None]
        if not (done := [run for run in scored if run.state is State.DONE] or scored):
            return self
        end = _common_end(done, self.metric)
        begun = [run for run in done if self._has_begun(run, end)]
        if self.is_area:
            start = max(run.curves.first_step(self.metric) for run in begun)
            return self._replace(steps=(min(start, end), end))
        tails = [run.curves.since(self.metric, end, self.last + 1)[0] for run in begun]
        return self._replace(steps=tuple(_sparsest(tails, end)[-self.last :]))

    @np.errstate(all="ignore")  # a sum that overflows has diverged
    def of(self, run: Run) -> float | None:
        """Returns a run's score, which is NaN if it has diverged, or None if it has none."""
        value = run.curves.last_value(self.metric)
        if value is None or math.isnan(value) or not self.steps:
            return value
        if not self._has_begun(run, self.steps[-1]):
            return None
        steps, values = run.curves.since(self.metric, self.steps[0])
        if self.is_area:
            is_finite = ~np.isnan(values)
            return _mean_between(steps[is_finite], values[is_finite], *self.steps)
        nearest = np.searchsorted((steps[1:] + steps[:-1]) / 2, self.steps)
        return float(values[nearest].mean())

    def so_far(self, runs: Iterable[Run]) -> float:
        """Returns the mean of the runs' latest values, with the sign that makes higher better."""
        finite = [value for value in map(self._latest, runs) if value is not None]
        return self.sign * statistics.mean(finite) if finite else -math.inf

    def _latest(self, run: Run) -> float | None:
        value = run.curves.last_value(self.metric)
        return None if value is None or math.isnan(value) else value

    def _has_begun(self, run: Run, step: float) -> bool:
        return run.curves.first_step(self.metric) <= step + _JITTER * abs(step)


def _common_end(runs: Sequence[Run], metric: str) -> float:
    """Returns the step at which the smallest budget ends, or the last one that any run reached."""
    reached: dict[float, float] = {}
    for run in runs:
        steps = next(iter(run.record.budget.values()), None)  # the first budget counts steps
        budget = steps if isinstance(steps, int | float) else math.inf
        step = float(run.curves.last_row(metric)["step"])
        reached[budget] = max(step, reached.get(budget, step))
    return min(max(reached.values()), *(max(pair) for pair in reached.items()))


def _sparsest(tails: Iterable[Floats], end: float) -> list[float]:
    """Returns the steps up to `end` of the run that logs least often, of those that go that far."""
    widest, found = 0.0, [end]
    for steps in tails:
        earlier = steps[steps <= end] if steps[0] <= end else steps[:1]
        gap = np.diff(earlier).mean() if len(earlier) > 1 else earlier[0]
        goes_on = steps[-1] + (1 + _JITTER) * gap >= end
        if goes_on and gap > widest:
            widest, found = gap, [*earlier[earlier < end - _JITTER * gap].tolist(), end]
    return found


def _mean_between(steps: Floats, values: Floats, start: float, end: float) -> float:
    """Returns the area under the curve from `start` to `end`, divided by that length."""
    x = np.concatenate([[start], steps[(start < steps) & (steps < end)], [end]])
    y = np.interp(x, steps, values)
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2 / (end - start) if end > start else y[0])
