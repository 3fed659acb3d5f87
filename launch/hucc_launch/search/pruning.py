"""Successive halving without a controller: runs write their scores to files and compare them.

At each rung, a config's score is the mean over its seeds, or its score over a suite's tasks, and
only the best configs continue. A run that reaches a rung before the others gives up its slot, once,
to runs that are still queued. When it resumes, it waits only for runs that are running, so no run
waits forever for another.

The cohort of an adaptive search is open: it lists no configs, and each is compared with those that
have reached the rung before it.
"""

import json
import math
import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import read_bytes, read_tail, write_json
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.settings import digest, flat_items, is_seed, is_task, key_of
from hucc_launch.folders.metrics import iter_metrics
from hucc_launch.folders.record import Record, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.options import Options
from hucc_launch.search.strategy import Judge, Strategy, Verdict
from hucc_launch.search.suite import Scores, Suite


class Pruning(Strategy):
    @classmethod
    def judge(cls, run: RunFolder, record: Record) -> Judge | None:
        return SuccessiveHalving(run, record) if record.pruning else None


class Cohort(NamedTuple):
    """A set of configs that compete. The records of their runs have its name."""

    # The run ids of each config's seeds. For an open cohort this is the search's name, and each
    # run's record lists the runs of its config under `siblings`.
    configs: dict[str, list[str]] | str
    rungs: list[int]
    keep: float

    @classmethod
    def empty(cls, options: Options, rules: Rules, config: Config) -> "Cohort":
        """Raises LaunchError if runs like this one cannot be pruned."""
        steps = next(iter(rules.budget(config).values()), None)
        if steps is None and min(options.prune_at) < 1:
            raise LaunchError(
                "hydra.launcher.prune_at: fractions need a step budget. Give step counts instead, "
                "or name the budget's key in budget_keys."
            )
        if options.metric is None and not rules.declares_objective:
            raise LaunchError(
                "hydra.launcher.metric: pruning needs a metric to compare runs by. Set one."
            )
        rungs = {round(at if at >= 1 else at * float(steps or 0)) for at in options.prune_at}
        return cls({}, sorted(rungs), options.prune_keep)

    def for_each_task(
        self,
        runs: Mapping[str, tuple[list[str], Config]],
        seed_keys: Sequence[str],
        suite: Suite | None,
    ) -> list["Cohort"]:
        """Returns a cohort for each task, or one for a suite. `runs` has overrides and configs."""
        tasks: dict[str, dict[str, list[str]]] = {}
        for run_id, (overrides, config) in runs.items():
            others = sorted(line for line in overrides if not is_seed(key_of(line), seed_keys))
            keys = [*((key_of(line), line) for line in others), *flat_items(config)]
            task = digest([value for key, value in keys if is_task(key) and not suite])
            others = list(suite.without(others)) if suite else others
            tasks.setdefault(task, {}).setdefault(digest(others), []).append(run_id)
        return [self._replace(configs=configs) for configs in tasks.values()]

    @property
    def run_ids(self) -> list[str]:
        every = () if isinstance(self.configs, str) else self.configs.values()
        return [run_id for seeds in every for run_id in seeds]

    def write(self, sweep: Sweep, kept: Iterable[str] = (), suite: Suite | None = None) -> str:
        """Returns its name. The `kept` configs have won before, and pass every rung."""
        folder = sweep.pruning / digest(self._asdict() | (vars(suite) if suite else {}))
        for rung in self.rungs:
            (folder / str(rung)).mkdir(parents=True, exist_ok=True)
        if suite:
            suite.write(folder)
        write_json(folder / "cohort.json", self._asdict())
        for config in kept:
            (folder / f"{config}.kept").touch()
            for verdict in (folder / str(rung) / f"{config}.verdict" for rung in self.rungs):
                if read_tail(verdict, 16).strip() == b"false":
                    verdict.unlink()
        return folder.name


class SuccessiveHalving(Judge):
    """One run's view of its cohort."""

    why_pruned = "its config is not among the best"

    def __init__(self, run: RunFolder, record: Record) -> None:
        self._sweep = Sweep(run.path.parent)
        self._folder = self._sweep.pruning / str(record.pruning)
        configs, rungs, self._keep = Cohort(**json.loads(read_bytes(self._folder / "cohort.json")))
        super().__init__(run, rungs)
        self._suite, self._tasks = Suite.read(self._folder), dict[str, str]()
        self._is_open = isinstance(configs, str)
        self._configs = (
            {min(record.siblings): record.siblings} if isinstance(configs, str) else configs
        )
        self._config = next(key for key, ids in self._configs.items() if run.id in ids)
        # Scores and verdicts never change, so each file is read once.
        self._contents: dict[Path, Any] = {}
        self._states: dict[str, State] = {}  # of the other runs, the least recently read first

    def decide(self, step: float = math.inf) -> Verdict | None:
        reached = [r for r in self.rungs if r <= step and self._score(self.run, r) is not None]
        for rung in (each for each in reached if each not in self.passed):
            written = self._listing(rung)
            verdict, paused = f"{self._config}.verdict", f"{self.run.id}.yielded"
            if verdict not in written:
                # Until its next rung, it goes on while others catch up. It pauses only once.
                if rung == reached[-1]:
                    state = self._state_of_late_runs(rung, written)
                    if state is State.RUNNING:
                        return None
                    if state and paused not in written:
                        self._file(rung, paused).touch()
                        return Verdict.PAUSE
                # Its own config is checked first, because the whole cohort has many more files.
                if self._result(rung, self._config) is None:
                    return None
                self._write_verdict(rung)
            if not self._read(rung, verdict):
                return Verdict.PRUNE
            self.passed.add(rung)
        return None

    def passed_rungs(self) -> float:
        """Returns how many rungs its config has passed, or infinity if none is left."""
        count = sum(bool(self._read(rung, f"{self._config}.verdict")) for rung in self.rungs)
        return math.inf if count == len(self.rungs) or self._is_kept else count

    def forget(self) -> None:
        """Deletes what is known of the run and its config, so that it can start afresh."""
        for rung in self.rungs:
            for name in (f"{self.run.id}.score", f"{self._config}.mean", f"{self._config}.verdict"):
                self._file(rung, name).unlink(missing_ok=True)

    @property
    def _is_kept(self) -> bool:
        return (self._folder / f"{self._config}.kept").exists()

    def _competing(self, rung: int) -> list[str]:
        """Returns the configs that no earlier rung has pruned."""
        verdicts = {f"{config}.verdict": config for config in self._configs}
        for earlier in (each for each in self.rungs if each < rung):
            for name in self._listing(earlier) & verdicts.keys():
                if not self._read(earlier, name):
                    del verdicts[name]
        return list(verdicts.values())

    def _state_of_late_runs(self, rung: int, written: set[str]) -> State | None:
        """Returns RUNNING if every run that still owes a score is, and None if none owes one."""
        ids = (run_id for config in self._competing(rung) for run_id in self._configs[config])
        late = {run_id for run_id in ids if f"{run_id}.score" not in written}
        # A running run nearly always posts its score next, so only one is checked again.
        running = (k for k, state in self._states.items() if state is State.RUNNING and k in late)
        if stale := next(running, None):
            del self._states[stale]
        found = None
        for run_id in late:
            if run_id not in self._states:
                self._states[run_id] = self._sweep.run(run_id).record_or_fault().state
            if (state := self._states[run_id]) is State.RUNNING:
                found = state
            elif not state.is_final:
                return state
        return found

    def _result(self, rung: int, config: str) -> float | Scores | None:
        """Returns a config's mean score, or in a suite its scores on each task.

        Returns None until all its unfinished runs have reported.
        """
        scores: dict[str, list[float]] = {}
        for run in map(self._sweep.run, self._configs[config]):
            if (score := self._score(run, rung)) is not None:
                scores.setdefault(self._task_of(run), []).append(score)
            elif not run.record_or_fault().state.is_final:
                return None
        if not scores:
            return None
        return scores if self._suite else statistics.fmean(scores[""])

    def _task_of(self, run: RunFolder) -> str:
        if self._suite and run.id not in self._tasks:
            record = run.record_or_fault()
            self._tasks[run.id] = self._suite.name_of(run.shown_settings(record), record.overrides)
        return self._tasks.get(run.id, "")

    def _write_verdict(self, rung: int) -> None:
        """Writes whether the config continues. The first verdict is final for all of its seeds."""
        results = {config: self._result(rung, config) for config in self._competing(rung)}
        scores: dict[str, Any] = {k: result for k, result in results.items() if result is not None}
        if self._is_open:
            if self._config in scores:
                mean = self._file(rung, f"{self._config}.mean")
                write_json(mean, scores[self._config], durable=False)
            names = (name for name in self._listing(rung) if name.endswith(".mean"))
            scores = {name.removesuffix(".mean"): self._read(rung, name) for name in names}
        if self._suite:
            scores = dict(zip(scores, self._suite.scores([*scores.values()]), strict=True))
        own = scores.get(self._config, -math.inf)
        better = sum(score > own for score in scores.values())
        draft = self._file(rung, f"{self.run.id}.draft")
        # A new seed shares the fate of those that an earlier command has pruned.
        seeds = map(self._sweep.run, self._configs[self._config])
        has_lost = any(run.record_or_fault().state is State.PRUNED for run in seeds)
        passes = not has_lost and better < math.ceil(len(scores) * self._keep - 1e-9)
        write_json(draft, passes or self._is_kept)
        verdict = self._file(rung, f"{self._config}.verdict")
        try:
            os.link(draft, verdict)
        except OSError:  # another seed was first, or the file system has no hard links
            if not verdict.exists():
                draft.rename(verdict)
        draft.unlink(missing_ok=True)

    def _score(self, run: RunFolder, rung: int) -> float | None:
        """Returns a run's score at a rung, where higher is better, or None if it has none yet.

        Each run writes its own score file, but any run may write it for one that is done or pruned.
        """
        if (written := self._read(rung, name := f"{run.id}.score")) is not None:
            return float(written)
        ended = (record := run.record_or_fault()).state is State.DONE
        if not (ended or record.state is State.PRUNED or run is self.run):
            return None
        if (score := measure(run, record, rung, rung / 2, ended)) is not None:
            write_json(self._file(rung, name), score, durable=False)
        return score

    def _listing(self, rung: int) -> set[str]:
        return {path.name for path in (self._folder / str(rung)).iterdir()}

    def _read(self, rung: int, name: str) -> Any:
        if (path := self._file(rung, name)) not in self._contents:
            with suppress(FileNotFoundError):
                self._contents[path] = json.loads(read_bytes(path))
        return self._contents.get(path)

    def _file(self, rung: int, name: str) -> Path:
        return self._folder / str(rung) / name


def passed_rungs(run: RunFolder, record: Record) -> float:
    if record.pruning and record.attempts:
        with suppress(FileNotFoundError):  # a copy of the sweep may lack the cohort
            return SuccessiveHalving(run, record).passed_rungs()
    return 0


def measure(run: RunFolder, record: Record, rung: int, since: float, ended: bool) -> float | None:
    """Returns the mean score from the step `since` to the first score at or past the rung.

    The mean is less noisy than a single score. A run that ended earlier gets its last score.
    """
    if not record.objective:
        return None
    metric, maximize = record.objective
    total, count, last = 0.0, 0, None
    for row in (each for each in iter_metrics(run.path) if metric in each):
        value = row[metric]
        last = math.nan if value is None else value
        if row["step"] > since:
            total, count = total + last, count + 1
        if row["step"] >= rung:
            score = total / count if count else last
            break
    else:
        if not ended or last is None:
            return None
        score = last
    if math.isnan(score):  # NaN ranks last
        return -1e300
    return float(score if maximize else -score)
