"""Reads a sweep folder, and groups the runs that differ only by seed into configs."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hucc_launch.common.settings import flat_items, is_seed, is_under, key_of
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.results.estimates import Band, band
from hucc_launch.results.series import Curves
from hucc_launch.results.status import RunStatus, recorded, survey

# While no run's record changes, the scheduler is queried at most this often.
_SURVEY_INTERVAL_S = 20.0


class Run:
    def __init__(self, status: RunStatus) -> None:
        self.status = status
        self.path = status.folder.path
        self.curves = Curves(self.path)
        try:
            self.settings = dict(flat_items(status.folder.config()))
        except OSError as error:
            self.settings = {}
            status.settle("failed", f"its config.yaml cannot be read ({error.strerror})")
        self.changes = 0  # rises whenever there is something new to show

    @property
    def overrides(self) -> dict[str, str]:
        lines = self.status.record.get("overrides", [])
        return {key_of(line): line.partition("=")[2] for line in lines}

    @property
    def seed(self) -> Any:
        return next((value for key, value in self.settings.items() if is_seed(key)), None)

    def value_of(self, key: str) -> Any:
        """Returns a key's resolved value, or the chosen option if the key is a config group."""
        return self.settings[key] if key in self.settings else self.overrides.get(key)

    def videos(self) -> list[Path]:
        return sorted(self.path.glob("videos/*.gif")) if self.settings else []


@dataclass
class Config:
    values: dict[str, Any]  # of the swept keys
    runs: list[Run]

    @property
    def label(self) -> str:
        return " ".join(f"{key}={shown(value)}" for key, value in self.values.items()) or "all runs"

    def band(self, metric: str) -> Band | None:
        """Returns the mean and range of a metric over the seeds.

        A finished seed's last value is extended to the end. Otherwise the mean would drop each time
        that a seed succeeds and stops early.
        """
        curves = [run.curves.points(metric) for run in self.runs]
        end = max((steps[-1] for steps, _ in curves if steps), default=0)
        for run, (steps, values) in zip(self.runs, curves, strict=True):
            if run.status.state == "done" and steps and steps[-1] < end:
                steps.append(end)
                values.append(values[-1])
        return band(curves)


class SweepView:
    """The runs and configs in a sweep folder, as of the last `refresh`.

    With `from_within`, recorded states are not checked against the scheduler. Runs use this, so
    that a thousand jobs do not all query it.
    """

    def __init__(self, folder: Path, from_within: bool = False) -> None:
        self.folder, self._from_within = folder, from_within
        self.runs: list[Run] = []
        self.configs: list[Config] = []
        self._surveyed = -_SURVEY_INTERVAL_S

    def refresh(self) -> None:
        folders, known = find_runs(self.folder), {run.path: run for run in self.runs}
        if time.monotonic() - self._surveyed > _SURVEY_INTERVAL_S or _records_changed(
            folders, known
        ):
            self._surveyed = time.monotonic()
            found = map(recorded, folders) if self._from_within else survey(folders).runs
            self.runs = [_updated(known.get(status.folder.path), status) for status in found]
            self.runs.sort(key=lambda run: run.status.record.get("number", 0))
            self.configs = _grouped(self.runs, _swept_keys(self.runs))
        for run in self.runs:
            run.changes += run.curves.refresh()

    @property
    def objective(self) -> tuple[str, bool]:
        """The metric that ranks the runs, and whether higher is better."""
        for run in self.runs:
            if objective := run.status.record.get("objective"):
                return objective["metric"], objective.get("maximize", True)
        names = [name for run in self.runs for name in run.curves.names]
        metric = "eval/return" if "eval/return" in names or not names else names[0]
        return metric, "loss" not in metric


def shown(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


def _records_changed(folders: Sequence[RunFolder], known: dict[Path, Run]) -> bool:
    return len(folders) != len(known) or any(
        folder.path not in known or folder.record_or_fault() != known[folder.path].status.record
        for folder in folders
    )


def _updated(run: Run | None, status: RunStatus) -> Run:
    if run is None:
        return Run(status)
    run.changes += (status.state, status.record) != (run.status.state, run.status.record)
    run.status = status
    return run


def _swept_keys(runs: Sequence[Run]) -> list[str]:
    """Returns the keys that the commands varied.

    If grouping by those leaves two runs with the same seed in one config, for example after a
    config file was edited, all other keys that differ are included too.
    """
    runs = [run for run in runs if run.settings] or runs  # the others cannot be read
    records = [run.status.record for run in runs]
    inert = {key for each in records for key in (*each.get("budget", ()), *each.get("ignored", ()))}

    def varying(keys_of: Callable[[Run], Iterable[str]]) -> list[str]:
        keys = dict.fromkeys(key for run in runs for key in keys_of(run))
        candidates = (key for key in keys if not is_seed(key) and not is_under(key, inert))
        return [k for k in candidates if any(r.value_of(k) != runs[0].value_of(k) for r in runs)]

    keys = varying(lambda run: run.overrides)
    groups = [config.runs for config in _grouped(runs, keys)]
    repeats = any(len({shown(run.seed) for run in group}) < len(group) for group in groups)
    if repeats or not any(run.overrides for run in runs):
        keys += [key for key in varying(lambda run: run.settings) if key not in keys]
    return keys


def _grouped(runs: Sequence[Run], keys: Sequence[str]) -> list[Config]:
    configs: dict[str, Config] = {}
    for run in runs:
        values = {key: run.value_of(key) for key in keys}
        configs.setdefault(shown(values), Config(values, [])).runs.append(run)
    return list(configs.values())
