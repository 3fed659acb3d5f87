"""A search's results so far, as its run folders record them."""

import math
import os
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from hucc_launch.common.rules import UPDATES
from hucc_launch.folders.metrics import RESULT, last_row
from hucc_launch.folders.record import Cause, Lines, Objective, Proposal, Record, Stage, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import Search
from hucc_launch.search.suite import Suite


class Outcome(NamedTuple):
    """What has become of one run."""

    id: str
    proposal: Proposal
    state: State = State.PENDING  # a finished run without a score counts as failed
    error: str | None = None
    score: float = math.nan  # with the sign that makes higher better
    seconds: float = 0
    cause: Cause | None = None
    is_invalid: bool = False  # whether the app has refused its config, so that it never ran
    is_scoreless: bool = False  # whether it has failed only for its score, and not in its record

    @property
    def is_lost(self) -> bool:
        """Whether the cluster has failed it, so that it says nothing of its config."""
        return self.state is State.FAILED and self.cause is Cause.CLUSTER

    @property
    def can_retry(self) -> bool:
        """A run without a score must start afresh, which a population's member cannot."""
        return not (self.is_invalid or (self.is_scoreless and self.proposal.lineage))


@dataclass
class Trial:
    """One config on all of its seeds and tasks."""

    number: int
    config: Lines
    runs: list[Outcome]
    suite_score: float | None = None  # None if the search has no suite
    has_lost_a_task: bool = False  # whether the cluster has failed all seeds of one

    @property
    def state(self) -> State:
        """One bad seed makes it fail. It is running for as long as any seed is unfinished.

        Seeds that the cluster has failed are left out. With no other on some task, it counts as
        cancelled.
        """
        runs = (run for run in self.runs if not run.is_lost)
        states = {run.state if run.state.is_final else State.RUNNING for run in runs}
        if self.has_lost_a_task:
            states.add(State.CANCELLED)
        worst_first = State.FAILED, State.RUNNING, State.CANCELLED, State.PRUNED, State.DONE
        return min(states, key=worst_first.index, default=State.CANCELLED)

    @property
    def score(self) -> float:
        if self.suite_score is not None:
            return self.suite_score
        scores = [run.score for run in self.runs if not math.isnan(run.score)]
        return statistics.fmean(scores) if scores else math.nan

    @property
    def error(self) -> str | None:
        """Why it has failed, or why the cluster has failed all of its seeds."""
        is_lost = all(run.is_lost for run in self.runs)
        failed = (run for run in self.runs if run.state is State.FAILED and run.is_lost == is_lost)
        return next((run.error or "an unknown error" for run in failed), None)


class History:
    """The outcomes of a search's runs. A run that has ended is read only once."""

    def __init__(self, suite: Suite | None = None) -> None:
        self.suite = suite
        self.runs: dict[str, Outcome] = {}
        self.rejected: set[Lines] = set()  # configs that are invalid, or equal to another's
        self.elapsed_s = 0.0
        self._others: set[str] = set()  # the sweep's runs that are no part of the search
        self._version: tuple[bytes, str] | None = None

    def refresh(self, sweep: Sweep, search: Search) -> None:
        self.suite = search.suite
        if (version := (sweep.revision(), search.token)) != self._version:
            self._version, self.runs, self._others = version, {}, set()
        with os.scandir(sweep.path) as entries:
            names = {each.name for each in entries if each.is_dir() and each.name[0] != "."}
        self.runs = {name: run for name, run in self.runs.items() if name in names}
        for name in names - (self._others - search.earlier.keys()):
            is_settled = name in self.runs and self.runs[name].state.is_final
            if is_settled or not (folder := sweep.run(name)).exists:
                continue
            record = folder.record_or_fault()
            proposal = search.earlier.get(name) or record.search
            if record.unreadable and name in self.runs:
                continue  # it stays unfinished, and is read again
            if proposal and (name in search.earlier or proposal.token == search.token):
                self.add(outcome_of(folder, proposal, record))
            elif not record.unreadable:
                self._others.add(name)

    def add(self, run: Outcome) -> None:
        self.runs[run.id] = run
        if run.is_invalid:
            self.rejected.add(run.proposal.config)

    @property
    def unfinished(self) -> list[str]:
        return [run.id for run in self.runs.values() if not run.state.is_final]

    def trials(self, stage: Stage) -> list[Trial]:
        trials: dict[Lines, Trial] = {}
        for run in self.runs.values():
            if run.proposal.stage is stage:
                number, config = run.proposal.trial, run.proposal.config
                trials.setdefault(config, Trial(number, config, [])).runs.append(run)
        if self.suite:
            _score_over(self.suite, list(trials.values()))
        return sorted(trials.values(), key=lambda trial: (trial.number, trial.config))


def _score_over(suite: Suite, trials: list[Trial]) -> None:
    """As in a report, ranks are among the runs that have had their whole budget."""
    scores, whole = [], []
    for trial in trials:
        tasks: dict[str, list[Outcome]] = {}
        for run in trial.runs:
            tasks.setdefault(suite.task_of(run.proposal.seeds), []).append(run)
        trial.has_lost_a_task = any(all(run.is_lost for run in runs) for runs in tasks.values())
        own = {k: [r.score for r in runs if not math.isnan(r.score)] for k, runs in tasks.items()}
        scores.append(own)
        whole.append({k: own[k] for k in own if all(r.state is not State.PRUNED for r in tasks[k])})
    for trial, score in zip(trials, suite.scores(scores, whole), strict=True):
        trial.suite_score = score


def outcome_of(folder: RunFolder, proposal: Proposal, record: Record) -> Outcome:
    state = record.state
    if not state.is_final and folder.cancel_marker.exists():
        state = State.CANCELLED
    is_invalid = state is State.FAILED and record.search is not None and not record.job
    run = Outcome(folder.id, proposal, state, record.error, math.nan, record.seconds, record.cause)
    if state not in (State.DONE, State.PRUNED):
        return run._replace(is_invalid=is_invalid)
    metric, maximize = record.objective or Objective(RESULT)
    score = (row := last_row(folder.path, metric)).get(metric)
    if state is State.DONE and row.get(UPDATES) == 0:
        error = "it made no update"
    elif isinstance(score, int | float) and math.isfinite(score):
        return run._replace(score=score if maximize else -score)
    elif state is State.PRUNED and (metric not in row or proposal.lineage):
        return run
    elif metric in row:
        error = f"{metric} ended in NaN"
    else:
        lack = "returned no number" if metric == RESULT else f"never logged {metric}"
        error = f"the task {lack}. Name a metric that it logs in hydra.launcher.metric"
    return run._replace(state=State.FAILED, error=error, cause=Cause.CONFIG, is_scoreless=True)
