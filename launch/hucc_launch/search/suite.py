"""The tasks that every config of a sweep runs, and how their scores become one."""

import bisect
import json
import math
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hucc_launch.common.files import read_bytes, write_json
from hucc_launch.common.scale import Scale
from hucc_launch.common.settings import key_of
from hucc_launch.common.text import shown, unescaped
from hucc_launch.folders.record import Lines

Scores = Mapping[str, Sequence[float]]  # by task, with the sign that makes higher better
_FILE_NAME = "suite.json"


@dataclass
class Suite:
    keys: list[str]  # whose values name a task
    tasks: dict[str, Lines]  # the overrides of each, with those of the keys that are zipped with it
    scale: Scale | None = None
    sheet: str = ""  # the name of the scale's file

    @classmethod
    def read(cls, folder: Path) -> "Suite | None":
        try:
            suite = cls(**json.loads(read_bytes(folder / _FILE_NAME)))
        except FileNotFoundError:
            return None
        suite.tasks = {name: tuple(lines) for name, lines in suite.tasks.items()}
        return suite

    def write(self, folder: Path) -> None:
        write_json(folder / _FILE_NAME, vars(self))

    @staticmethod
    def remove(folder: Path) -> None:
        (folder / _FILE_NAME).unlink(missing_ok=True)

    @property
    def varied_keys(self) -> set[str]:
        return {key_of(line) for lines in self.tasks.values() for line in lines}

    def without(self, overrides: Iterable[str]) -> Lines:
        varied = self.varied_keys
        return tuple(line for line in overrides if key_of(line) not in varied)

    def task_of(self, overrides: Collection[str]) -> str:
        """Returns the task of a proposal's `seeds`."""
        own = (name for name, lines in self.tasks.items() if all(k in overrides for k in lines))
        return next(own, "")

    def name_of(self, settings: Mapping[str, Any], overrides: Iterable[str]) -> str:
        """Returns a run's task as reports name it: by its value, or its config group's option."""
        typed = {key_of(line): unescaped(line.partition("=")[2]) for line in overrides}
        values = (settings.get(k, typed.get(k, settings.get(f"{k}.kind"))) for k in self.keys)
        return " ".join(shown(value) for value in values if value is not None)

    def normaliser(self, task: str, rivals: Iterable[float]) -> Callable[[float], float]:
        """Returns what puts a score on the scale, or else ranks it among the `rivals`."""
        if not self.scale:
            return partial(_rank, sorted(rivals))
        low, high = self.scale[task]
        worst = low if low < high else -low
        return lambda score: (score / 2 - worst / 2) / abs(high / 2 - low / 2)  # cannot overflow

    def normalised(
        self, configs: Sequence[Scores], rivals: Sequence[Scores] = ()
    ) -> list[dict[str, list[float]]]:
        """Ranks are among the `rivals`, or among the `configs` on a task that no rival has."""
        convert = {
            task: self.normaliser(task, _pool(rivals, task) or _pool(configs, task))
            for task in self.tasks
        }
        return [
            {task: list(map(convert[task], each[task])) for task in convert if each.get(task)}
            for each in configs
        ]

    def scores(self, configs: Sequence[Scores], rivals: Sequence[Scores] = ()) -> list[float]:
        """Returns each config's IQM over the tasks that it has, or NaN if it has none."""
        if not self.keys:  # the command has said that no key chooses a task
            return [statistics.fmean(each.get("") or [math.nan]) for each in configs]
        return [interquartile_mean([*each.values()]) for each in self.normalised(configs, rivals)]


def _pool(configs: Sequence[Scores], task: str) -> list[float]:
    return [score for each in configs for score in each.get(task, ())]


def _rank(ascending: Sequence[float], score: float) -> float:
    """Returns the share of the scores that this one beats. A tie counts as half."""
    places = bisect.bisect_left(ascending, score) + bisect.bisect_right(ascending, score)
    return places / 2 / len(ascending)


def interquartile_mean(tasks: Sequence[Collection[float]], cut: float | None = None) -> float:
    """Drops the share `cut` at each end: by default a quarter of the runs, rounded down.

    Each task has the same weight.
    """
    if not (count := sum(map(len, tasks))):
        return math.nan
    cut = count // 4 / count if cut is None else cut
    below, kept = 0.0, []
    for score, weight in sorted((x, 1 / len(each) / len(tasks)) for each in tasks for x in each):
        share = min(below + weight, 1 - cut) - max(below, cut)
        below += weight
        if share > 1e-12:  # a rounding error would let in a score that has blown up
            kept.append((score, share))
    return float(sum(score * share for score, share in kept) / sum(share for _, share in kept))
