"""How a run's curve becomes one number."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from hucc_launch.results.runs import Run


class Scoring(NamedTuple):
    """How a run's curve becomes one number."""

    metric: str
    maximize: bool
    last: int = 1  # the number of final values to average
    is_area: bool = False

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1

    def __str__(self) -> str:
        name = f"Final {self.metric}"
        if self.is_area:
            name = f"Mean {self.metric} over training"
        elif self.last > 1:
            name = f"Mean of the last {self.last} {self.metric}"
        return f"{name}, {'higher' if self.maximize else 'lower'} is better"

    def of(self, run: Run) -> float | None:
        """Returns a run's score, which is NaN if it has diverged, or None if it has none."""
        value = run.curves.last_value(self.metric)
        if value is None or math.isnan(value):
            return value
        if self.is_area:
            return run.curves.mean_over_steps(self.metric)
        return run.curves.mean_of_last(self.metric, self.last) if self.last > 1 else value

    def so_far(self, runs: Iterable[Run]) -> float:
        """Returns the mean of the runs' latest values, with the sign that makes higher better."""
        values = (run.curves.last_value(self.metric) for run in runs)
        finite = [value for value in values if value is not None and not math.isnan(value)]
        return self.sign * statistics.fmean(finite) if finite else -math.inf
