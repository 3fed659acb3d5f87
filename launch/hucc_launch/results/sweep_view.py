"""Reads sweep folders, and groups the runs that differ only by seed into configs."""

import copy
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.settings import is_cost, is_task, is_under
from hucc_launch.common.text import shown
from hucc_launch.folders.record import Cause, State
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.jobs.status import RunStatus, survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results.code_versions import CodeVersions
from hucc_launch.results.labels import legend, named_in_text
from hucc_launch.results.races import placings
from hucc_launch.results.runs import CODE_VERSION, CONDITIONS, EARLIER_BUDGETS, RESUMED_FROM, Run
from hucc_launch.results.searches import SearchView
from hucc_launch.search.definition import searches_in
from hucc_launch.search.racing import names_of_runs
from hucc_launch.search.suite import Suite

# While no run's record changes, the scheduler is queried at most this often.
_SURVEY_INTERVAL_S = 20.0
MOST_SEEDS_DRAWN = 30
# These stand among a config's keys if nothing else tells two runs with the same seed apart.
_FOLDER, _RUN = "folder", "run"
# hucc's first release had false here, in place of null. If that matters, the conditions differ.
_MASK_KEY = "env.mask_from_info"


@dataclass(eq=False)
class Config:
    values: dict[str, Any]  # of the swept keys
    runs: list[Run] = field(default_factory=list)
    fresh: list[Run] = field(default_factory=list)  # the runs of its confirmation
    task: str | None = None
    # What it has in common with the configs that differ from it only in their task: the number of
    # that group, its values, and its labels in a sentence and in a legend.
    number: int = 0
    shared: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    short_label: str = ""
    # If it stands for a method: its name, why its scores are too good, and its unfinished runs.
    name: str = ""
    doubt: str = ""
    awaited: Sequence[Run] = ()

    @property
    def used(self) -> dict[str, Any]:
        """The shared values, without the keys that only other configs set."""
        run = self.all_runs[0]
        return {
            key: value
            for key, value in self.shared.items()
            if value is not None or (key in run.overrides and run.uses(key))
        }

    @property
    def whole_label(self) -> str:
        return " ".join(f"{key}={shown(value)}" for key, value in self.used.items()) or self.label

    @property
    def all_runs(self) -> list[Run]:
        return self.runs + self.fresh

    @property
    def drawn_runs(self) -> list[Run]:
        return (self.fresh or self.runs)[:MOST_SEEDS_DRAWN]


class SweepView:
    """The runs and configs in some folders, as of the last `refresh`.

    Args:
        folders: Sweep folders, run folders or their parents.
        from_within: Whether to take recorded states without checking them against the scheduler.
            Runs use this, so that a thousand jobs do not all query it.
        task: The key that chooses the task. None finds it by its name, and "" means there is none.
        pool: Whether to average seeds that ran other code, or had other budgets before.
    """

    def __init__(
        self, *folders: Path, from_within: bool = False, task: str | None = None, pool: bool = False
    ) -> None:
        self.folders = [folder.resolve() for folder in folders]
        self._given, self._from_within, self._task = folders, from_within, task
        self._pool, self.code = pool, CodeVersions([])
        self.runs: list[Run] = []
        self.configs: list[Config] = []
        self.task_keys: list[str] = []
        self.suite: Suite | None = None  # as the sweeps' commands have listed it
        self.legend_title = ""
        self.race_names: dict[Path, str] = {}  # by run, where named winners race each other
        self._surveyed = -_SURVEY_INTERVAL_S
        self._searches: dict[Path, SearchView] = {}

    def refresh(self) -> None:
        found = {run.path: run for folder in self._given for run in find_runs(folder)}
        folders, known = list(found.values()), {run.path: run for run in self.runs}
        is_due = time.monotonic() - self._surveyed > _SURVEY_INTERVAL_S
        if is_due or _records_changed(folders, known):
            self._surveyed = time.monotonic()
            statuses = map(RunStatus, folders) if self._from_within else survey(folders).runs
            sweeps = {path: n for n, path in enumerate(dict.fromkeys(p.parent for p in found))}
            self.runs = [_updated(known.get(status.folder.path), status) for status in statuses]
            self.runs.sort(key=lambda run: (sweeps[run.path.parent], run.record.number))
            self._group()
        for run in self.runs:
            may_have_grown = run.path in known and (is_due or not run.state.is_final)
            if may_have_grown and run.curves.refresh():
                run.changes += 1

    def searches(self) -> list[SearchView]:
        """Returns the searches of the sweeps that lie within the folders, as they are now.

        It also tells each run its placing in a race.
        """
        named = set(self.folders)
        found = searches_in(run.path.parent for run in self.runs if run.path not in named)
        known, statuses = self._searches, [run.status for run in self.runs]
        self._searches = {
            each.path: SearchView(each, known.get(each.path), statuses) for each in found
        }
        raced = dict(placings(self._searches.values()))
        for run in self.runs:
            run.placing = raced.get(run.path)
        return list(self._searches.values())

    @property
    def tasks(self) -> dict[str | None, list[Config]]:
        tasks: dict[str | None, list[Config]] = {}
        for config in self.configs:
            tasks.setdefault(config.task, []).append(config)
        return tasks

    @property
    def objective(self) -> tuple[str, bool]:
        """The metric that ranks the runs, and whether higher is better."""
        known = [run for run in self.runs if not run.record.direction_assumed]
        for runs in (known, self.runs):
            if named := [run.record.objective for run in runs if run.record.objective]:
                return statistics.mode(named)
        names = next(filter(None, (run.curves.names for run in self.runs)), [])
        metric = "eval/return" if "eval/return" in names or not names else names[0]
        given = [run.record.maximize for run in self.runs if run.record.maximize is not None]
        return metric, statistics.mode(given) if given else not is_cost(metric)

    def part(self, runs: Sequence[Run]) -> "SweepView":
        """Returns a view of some of the runs, with the configs that they have among themselves."""
        part = copy.copy(self)
        part.runs = list(runs)
        part._find_configs(self.task_keys)
        return part

    def _group(self) -> None:
        self.code = CodeVersions(self.runs)
        for run in self.runs:
            run.code_version = self.code.names.get(run)
        sweeps = () if self._from_within else dict.fromkeys(run.path.parent for run in self.runs)
        self.race_names = {
            sweep / run: name for sweep in sweeps for run, name in names_of_runs(sweep).items()
        }
        self._find_configs()

    def _find_configs(self, task_keys: list[str] | None = None) -> None:
        keys = _swept_keys(self.runs)
        if not self._pool:
            keys += _histories(self.runs, keys)
        elif not _repeats_seeds(self.runs, pooled := [k for k in keys if k != RESUMED_FROM]):
            keys = pooled
        self.suite = self._common_suite()
        self.task_keys = self._find_task_keys(keys) if task_keys is None else task_keys
        if self.suite:  # the keys that are zipped with the task's are a part of it
            apart = [key for key in keys if key not in self.suite.varied_keys]
            keys = keys if _repeats_seeds(self.runs, [*apart, *self.task_keys]) else apart
        self.configs = _grouped(self.runs, list(dict.fromkeys([*keys, *self.task_keys])))
        groups: dict[str, list[Config]] = {}
        for config in self.configs:
            if values := [config.values[key] for key in self.task_keys]:
                config.task = " ".join(shown(value) for value in values if value is not None)
            config.shared = {k: v for k, v in config.values.items() if k not in self.task_keys}
            groups.setdefault(shown(config.shared), []).append(config)
        shared = [group[0].used for group in groups.values()]
        (self.legend_title, entries), labels = legend(shared), named_in_text(shared)
        names = [self.race_names.get(group[0].all_runs[0].path, "") for group in groups.values()]
        if all(names) and len(set(names)) == len(names):
            self.legend_title, entries, labels = "", names, names
        for number, group in enumerate(groups.values()):
            for config in group:
                config.number, config.label = number, labels[number]
                config.short_label = entries[number]

    def _common_suite(self) -> Suite | None:
        """Returns the first sweep's suite, with a scale only if the others have the same."""
        sweeps = dict.fromkeys(run.path.parent for run in self.runs)
        suites = list(filter(None, (Suite.read(Sweep(path).suite) for path in sweeps)))
        if not suites or any(each.keys != suites[0].keys for each in suites):
            return None
        if any(each.scale != suites[0].scale for each in suites):
            suites[0].scale = None
        return suites[0] if self._task is None or [self._task] == suites[0].keys else None

    def _find_task_keys(self, swept: Sequence[str]) -> list[str]:
        runs = _readable(self.runs)
        every = dict.fromkeys([*swept, *_keys_of(runs, lambda run: run.settings)])
        if task := self._task:
            if task not in every and not any(task in run.overrides for run in runs):
                raise LaunchError(f"--task: no run has the key {task}. {suggest(task, every)}")
            return [task]
        if task == "":
            return []
        if self.suite:
            return self.suite.keys
        named = _varying(runs, filter(is_task, every))
        keys = [key for key in named if key in swept]
        for key in named:  # a preset may choose the env, without any override of it
            if len(_grouped(runs, [*keys, key])) > len(_grouped(runs, keys)):
                keys.append(key)
        return keys


def _records_changed(folders: Sequence[RunFolder], known: dict[Path, Run]) -> bool:
    return len(folders) != len(known) or any(
        folder.path not in known or folder.record_or_fault() != known[folder.path].status.record
        for folder in folders
    )


def _updated(run: Run | None, status: RunStatus) -> Run:
    if run is None:
        return Run(status)
    before = run.status
    if (status.state, status.note, status.record) != (before.state, before.note, before.record):
        run.changes += 1
        run.update(status)
        run.curves.refresh()
    return run


def _readable(runs: Sequence[Run]) -> Sequence[Run]:
    return [run for run in runs if run.settings] or runs


def _keys_of(runs: Sequence[Run], keys_of: Callable[[Run], Iterable[str]]) -> list[str]:
    distinct = dict.fromkeys(tuple(keys_of(run)) for run in runs)
    return list(dict.fromkeys(key for keys in distinct for key in keys))


def _varying(runs: Sequence[Run], keys: Iterable[str]) -> list[str]:
    def varies(key: str) -> bool:
        values = (run.value_of(key) for run in runs if run.uses(key))
        first = next(values, None)
        return any(value != first for value in values)

    return list(filter(varies, keys))


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """Returns the settings that differ, besides seeds, budgets and those left out of ids."""
    keys = _effective(runs, _keys_of(runs, lambda run: run.settings))
    if _MASK_KEY in keys and not any(run.settings.get(_MASK_KEY) for run in runs):
        keys.remove(_MASK_KEY)
    return _varying(runs, keys)


def _effective(runs: Sequence[Run], keys: Iterable[str]) -> list[str]:
    budgets = _keys_of(runs, lambda run: run.record.budget)
    ignored = {run.ignored_keys for run in runs} - {()}

    def is_in_no_id(key: str) -> bool:
        return bool(ignored) and all(is_under(key, each) for each in ignored)

    def is_seed(key: str) -> bool:
        holders = (run for run in runs if key in run.settings or key in run.overrides)
        return all(run.is_seed(key) for run in holders)

    return [k for k in keys if not (is_seed(k) or is_under(k, budgets) or is_in_no_id(k))]


def _swept_keys(every: Sequence[Run]) -> list[str]:
    """Returns the keys that the commands varied, and those that must keep runs apart.

    A budget does if it differs between the seeds of a config. If two runs of one config have the
    same seed, for example after a config file was edited, so do all other keys that differ. So do
    the conditions in the records, if they differ between the finished seeds of a config.
    """
    runs = _readable(every)
    keys = _varying(runs, _effective(runs, _keys_of(runs, lambda run: run.overrides)))
    if any(run.is_member for run in runs):
        return [*keys, _RUN]  # a population's members have their own histories
    groups = [config.all_runs for config in _grouped(runs, keys)]
    budgets = _keys_of(runs, lambda run: run.record.budget)
    keys += [key for key in budgets if any(_varying(group, [key]) for group in groups)]
    if _repeats_seeds(runs, keys) or not any(run.overrides for run in runs):
        keys += [key for key in differing_settings(runs) if key not in keys]
    finished = _grouped([run for run in runs if run.state is State.DONE], keys)
    if any(_varying(config.all_runs, [CONDITIONS]) for config in finished):
        keys.append(CONDITIONS)
    if _repeats_seeds(runs, keys) and not _repeats_seeds(runs, [*keys, _FOLDER]):
        keys.append(_FOLDER)
    return keys


def _histories(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    """Returns which of the code and the earlier budgets differ between seeds that are averaged."""

    def counts(run: Run) -> bool:
        has_failed = run.state is State.FAILED and run.status.cause is not Cause.CLUSTER
        return run.status.finished or has_failed

    configs = _grouped(list(filter(counts, runs)), keys)
    groups = [group for config in configs for group in (config.runs, config.fresh)]
    return [
        key
        for key in (CODE_VERSION, EARLIER_BUDGETS)
        if any(len({run.value_of(key) for run in group} - {None}) > 1 for group in groups)
    ]


def _repeats_seeds(runs: Sequence[Run], keys: Sequence[str]) -> bool:
    groups = (each for config in _grouped(runs, keys) for each in (config.runs, config.fresh))
    return any(len({run.seed for run in group}) < len(group) for group in groups)


def _grouped(runs: Sequence[Run], keys: Sequence[str]) -> list[Config]:
    configs: dict[str, Config] = {}
    parents = {str(run.path.parent) for run in runs} if _FOLDER in keys else set()
    root = os.path.commonpath(parents) if parents else ""
    for run in runs:
        values = {key: run.value_of(key) for key in keys}
        if _RUN in keys and values[_RUN] is None:
            values[_RUN] = run.path.name
        if _FOLDER in keys and values[_FOLDER] is None:
            values[_FOLDER] = os.path.relpath(run.path.parent, root)
        if not (config := configs.get(name := repr(list(map(_comparable, values.values()))))):
            config = configs[name] = Config(values)
        (config.fresh if run.is_confirmation else config.runs).append(run)
    return list(configs.values())


def _comparable(value: Any) -> Any:
    return float(value) if type(value) is int and abs(value) < 2**53 else value
