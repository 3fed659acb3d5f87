"""Averages metrics between two lines of the log."""

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from hucc.core.spaces import Array


class Averages:
    """Keeps a running mean for each name. `take` returns the means and resets them."""

    def __init__(self, sums: Mapping[str, list[float]] | None = None) -> None:
        self.sums = dict(sums or {})  # name -> [total, count]

    def add(self, name: str, total: float, count: int = 1) -> None:
        entry = self.sums.setdefault(name, [0.0, 0])
        entry[0] += total
        entry[1] += count

    def add_rows(self, names: Sequence[str], rows: Array) -> None:
        """Adds an array of shape [count, names], with the same rounding as one row at a time."""
        for name, column in zip(names, rows.T.tolist(), strict=True):
            entry = self.sums.setdefault(name, [0.0, 0])
            entry[:] = functools.reduce(operator.add, column, entry[0]), entry[1] + len(column)

    def take(self) -> dict[str, float]:
        sums, self.sums = self.sums, {}
        return {name: total / count for name, (total, count) in sums.items() if count}


class PendingMetrics:
    """Holds the metrics of the last few updates, so that they can be read together.

    Reading a GPU tensor waits for the device, and reading a CPU tensor costs as much as a layer.
    """

    def __init__(self) -> None:
        self._updates: list[dict[str, float | Tensor]] = []

    def add(self, metrics: Mapping[str, float | Tensor]) -> None:
        self._updates.append(
            {k: v.detach() if isinstance(v, Tensor) else v for k, v in metrics.items()}
        )

    def take(self) -> list[dict[str, float]]:
        updates, self._updates = self._updates, []
        on_device = {
            (number, name): value
            for number, each in enumerate(updates)
            for name, value in each.items()
            if isinstance(value, Tensor) and not value.is_cpu
        }
        if on_device:
            means = torch.stack([value.float().mean() for value in on_device.values()])
            for (number, name), mean in zip(on_device, means.tolist(), strict=True):
                updates[number][name] = mean
        return [{name: _mean(value) for name, value in each.items()} for each in updates]


def _mean(value: float | Tensor) -> float:
    if not isinstance(value, Tensor):
        return value
    array = (value if value.dtype is torch.float32 else value.float()).numpy()
    return float(np.add.reduce(array, None, np.float64)) / array.size
