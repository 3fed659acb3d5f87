"""A search's results so far, as its run folders record them."""

import math
import os
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hucc_launch.common.rules import UPDATES
from hucc_launch.folders.metrics import RESULT, last_row
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.search.definition import Definition, Role
from hucc_launch.search.space import Lines


class Outcome(NamedTuple):
    """What has become of one run."""

    id: str
    role: Role
    state: str = "pending"  # a finished run without a score counts as failed
    error: str | None = None
    score: float = math.nan  # with the sign that makes higher better
    seconds: float = 0

    @property
    def is_final(self) -> bool:
        return self.state in FINAL_STATES


@dataclass
class Trial:
    """One config on all of its seeds."""

    number: int
    config: Lines
    runs: list[Outcome]

    @property
    def state(self) -> str:
        """One of failed, running, cancelled, pruned and done. One bad seed makes it fail."""
        states = {run.state if run.is_final else "running" for run in self.runs}
        return next(
            (s for s in ("failed", "running", "cancelled", "pruned") if s in states), "done"
        )

    @property
    def score(self) -> float:
        scores = [run.score for run in self.runs if not math.isnan(run.score)]
        return statistics.fmean(scores) if scores else math.nan

    @property
    def error(self) -> str | None:
        return next((run.error for run in self.runs if run.state == "failed"), None)


class History:
    """The outcomes of a search's runs. A run that has ended is read only once."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self.runs: dict[str, Outcome] = {}
        self.rejected: set[Lines] = set()  # configs that must not be proposed
        self._others: set[str] = set()  # the sweep's runs that are no part of the search
        self._version: tuple[bytes, str] | None = None

    @property
    def folder_size(self) -> int:
        return len(self.runs) + len(self._others)

    def refresh(self, search: Definition) -> None:
        if (version := (self._sweep.revision(), search.token)) != self._version:
            self._version, self.runs, self._others = version, {}, set()
        with os.scandir(self._sweep.path) as entries:
            names = {each.name for each in entries if each.is_dir() and each.name[0] != "."}
        for name in self.runs.keys() - names:
            del self.runs[name]
        for name in names - (self._others - search.earlier.keys()):
            if name in self.runs and self.runs[name].is_final:
                continue
            if not ((folder := RunFolder(self._sweep.path / name)).path / "run.json").exists():
                continue
            record = folder.record_or_fault()
            role = Role.of(search.earlier.get(name) or record.get("search"))
            if role and (name in search.earlier or role.token == search.token):
                self.runs[name] = outcome_of(folder, role, record)
                self._others.discard(name)
            else:
                self._others.add(name)

    def add(self, run: Outcome) -> None:
        self.runs[run.id] = run

    def trials(self, stage: str) -> list[Trial]:
        return trials_of(run for run in self.runs.values() if run.role.stage == stage)


def trials_of(runs: Iterable[Outcome]) -> list[Trial]:
    trials: dict[Lines, Trial] = {}
    for run in runs:
        config = run.role.config
        trials.setdefault(config, Trial(run.role.trial, config, [])).runs.append(run)
    return sorted(trials.values(), key=lambda trial: (trial.number, trial.config))


def outcome_of(folder: RunFolder, role: Role, record: Mapping[str, Any]) -> Outcome:
    state = record.get("state", "pending")
    if state not in FINAL_STATES and folder.cancel_marker.exists():
        state = "cancelled"
    run = Outcome(
        folder.path.name, role, state, record.get("error"), seconds=record.get("seconds", 0)
    )
    if state not in ("done", "pruned"):
        return run
    objective = record.get("objective", {})
    row = last_row(folder.path, metric := objective.get("metric", RESULT))
    if state == "done" and row.get(UPDATES) == 0:
        return run._replace(state="failed", error="it made no update")
    if isinstance(score := row.get(metric), int | float) and math.isfinite(score):
        return run._replace(score=score if objective.get("maximize", True) else -score)
    if state == "pruned":
        return run
    if metric in row:
        return run._replace(state="failed", error=f"{metric} ended in NaN")
    lack = "returned no number" if metric == RESULT else f"never logged {metric}"
    advice = "Name a metric that it logs in hydra.launcher.metric"
    return run._replace(state="failed", error=f"the task {lack}. {advice}")
