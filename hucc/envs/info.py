"""Follows the numbers in an env's `info`, such as success, and reduces them over each episode.

An `InfoReader` runs beside the envs, which may be in a worker process. Its readings go to the
vector env's `EpisodeInfo`, which adds each finished episode to the run's `InfoTotals`.
"""

import logging
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hucc.core.errors import ConfigError
from hucc.core.spaces import Arrays
from hucc.envs.results import scalar
from hucc_launch.common.settings import flat_items
from hucc_launch.common.text import listed

log = logging.getLogger(__name__)

SUCCESS_KEYS = ("is_success", "success")
_REDUCTIONS: dict[str, Callable[[float, float], float]] = {
    "last": lambda _, new: new,
    "sum": operator.add,
    "max": lambda old, new: float(np.maximum(old, new)),  # NaN wins, wherever it comes
}

Settings = Mapping[str, Any]  # the value of `env.info`
Sums = Mapping[str, tuple[float, int]]  # a total and its number of episodes, by key


def _reductions(settings: Settings) -> dict[str, str]:
    return dict.fromkeys(SUCCESS_KEYS, "last") | dict(flat_items(settings))


class Reading(NamedTuple):
    """What the infos of one batch of steps held."""

    values: list[tuple[int, str, float]]  # each with its env's row and its key
    new_names: list[str]


class InfoReader:
    def __init__(self, settings: Settings) -> None:
        self._named, self._keys = dict(flat_items(settings)), list(_reductions(settings))
        self._roots = {root for key in self._keys for root in (key, key.partition(".")[0])}
        self._names: set[str] = set()
        self._reading = Reading([], [])

    def wants(self, info: Mapping[str, Any]) -> bool:
        """Notes the info's keys, and returns whether `read` may find anything in it."""
        if not self._names.issuperset(info):
            self._reading.new_names.extend(str(name) for name in info if name not in self._names)
            self._names.update(info)
        return not self._roots.isdisjoint(info)

    def read(self, row: int, info: Mapping[str, Any]) -> None:
        for key in self._keys:
            if (value := _at(info, key)) is None:
                continue
            try:
                self._reading.values.append((row, key, float(scalar(value, key))))
            except (TypeError, ValueError):
                if key in self._named:
                    raise ConfigError(
                        f"env.info.{key}: the env gave {value!r}, which is not one number. Name "
                        "another key."
                    ) from None

    def take(self) -> Reading | None:
        if not any(reading := self._reading):
            return None
        self._reading = Reading([], [])
        return reading


def _at(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    root, _, rest = key.partition(".")
    return info.get(key) if key in info or not rest else _at(info.get(root), rest)


class InfoTotals:
    """Sums over finished episodes. Any thread may call it.

    An episode that lacks a key counts as 0 for success and for a sum, and is otherwise left out.
    """

    def __init__(self, settings: Settings, warns: bool = True) -> None:
        reductions = _reductions(settings).items()
        self._zeros = {key for key, how in reductions if how == "sum" or key in SUCCESS_KEYS}
        self._unconfirmed = set(dict(flat_items(settings)) if warns else ())
        self._lock = threading.Lock()
        self._sums: dict[str, tuple[float, int]] = {}
        self._episodes = 0
        self.reported: set[str] = set()  # the keys that have ever had a value
        self.names: set[str] = set()  # all keys of the infos so far

    def add(self, episodes: Iterable[Mapping[str, float]]) -> None:
        for values in episodes:
            self.merge({key: (value, 1) for key, value in values.items()}, 1)

    def merge(self, sums: Sums, episodes: int) -> None:
        with self._lock:
            self._episodes += episodes
            for key, (total, count) in sums.items():
                earlier_total, earlier_count = self._sums.get(key, (0.0, 0))
                self._sums[key] = earlier_total + total, earlier_count + count

    def note(self, names: Iterable[str]) -> None:
        with self._lock:
            self.names.update(names)

    def take_raw(self) -> tuple[dict[str, tuple[float, int]], int]:
        """Returns and clears the sums and the number of episodes, as `merge` takes them."""
        with self._lock:
            taken, self._sums, self._episodes = (self._sums, self._episodes), {}, 0
        return taken

    def take(self) -> Sums:
        """Returns and clears the sums. Warns once of a named key that no episode has had."""
        sums, episodes = self.take_raw()
        self.reported |= sums.keys()
        if not episodes:
            return {}
        for key in sorted(self._unconfirmed - self.reported):
            names = listed(sorted(self.names), 12) or "none"
            log.warning(
                "env.info.%s: no episode has had this key yet. The info has: %s.", key, names
            )
        self._unconfirmed.clear()
        for key in self._zeros & self.reported:
            sums[key] = sums.get(key, (0.0, 0))[0], episodes
        return dict(sorted(sums.items()))


class EpisodeInfo:
    """The reduced values of each env's episode.

    Attributes:
        settings: The value of `env.info`.
        running: The values so far, for each env's episode in progress.
        finished: The values of each env's last finished episode.
        totals: Gets every finished episode, if it is set.
        reported: The keys that have ever had a value.
    """

    def __init__(self, settings: Settings, size: int) -> None:
        self.settings, self.reported = settings, set[str]()
        self._reduce = {key: _REDUCTIONS[how] for key, how in _reductions(settings).items()}
        self.running: list[dict[str, float]] = [{} for _ in range(size)]
        self.finished: list[dict[str, float]] = [{} for _ in range(size)]
        self.totals: InfoTotals | None = None

    def restart(self) -> None:
        self.running = [{} for _ in self.running]

    def advance(self, reading: Reading | None, outcome: Arrays) -> None:
        if reading:
            if reading.new_names and self.totals:
                self.totals.note(reading.new_names)
            for row, key, value in reading.values:
                own = self.running[row]
                own[key] = self._reduce[key](own[key], value) if key in own else value
                self.reported.add(key)
        if not (ended := np.flatnonzero(outcome["terminated"] | outcome["truncated"]).tolist()):
            return
        for row in ended:
            self.finished[row], self.running[row] = self.running[row], {}
        if self.totals:
            self.totals.add(self.finished[row] for row in ended)
