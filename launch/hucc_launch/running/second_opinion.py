"""Tells a broken node from a row of bad configs, by letting another worker try the same runs.

A worker whose runs keep failing gives them back, and takes no more. If they fail elsewhere too, it
goes on. If they work there, it ends.
"""

import math
import time
from contextlib import suppress

from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.record import Event, State
from hucc_launch.jobs.array import JobArray, Work
from hucc_launch.jobs.failures import kind_of
from hucc_launch.jobs.health import Condition, Health, is_configs_error, read_health
from hucc_launch.jobs.scheduler import Job, SchedulerError, scheduler_of
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import SearchFolder
from hucc_launch.search.methods import method_of

_READ_S, _QUERY_S = 1.0, 30.0  # how often a waiting worker reads files, and asks its scheduler
_WORKED = (State.DONE, State.PRUNED)


class SecondOpinion:
    """One worker's watch over its own runs."""

    def __init__(self, array: JobArray, task: int, slots: int) -> None:
        self._array, self._task, self._slots = array, task, slots
        self._scheduler = scheduler_of(array.options)
        earlier = read_health(array).get(task)
        self._own = Health(self._scheduler.node(), cleared=earlier.cleared if earlier else [])
        self._own.write(array, task)
        self._failed: dict[str, str] = {}  # the errors since a run last worked, by the runs' ids
        self._started_since: set[str] = set()  # the runs that started after the first of those
        self._given_back: list[str] = []
        self._complaint = ""
        self.is_paused = False
        self._jobs: dict[int, Job] = {}
        self._read_at = self._queried_at = -math.inf

    @property
    def is_failing(self) -> bool:
        return bool(self._failed)

    @property
    def has_stopped(self) -> bool:
        return self._own.condition is Condition.STOPPED

    def note_start(self, work: Work) -> None:
        if self._own.errors:
            self._started_since.add(work.run.id)

    def note_exit(self, work: Work) -> None:
        own, record, before = self._own, work.run.record_or_fault(), repr(self._own)
        if record.state is State.FAILED and not record.unreadable:
            self._failed[work.run.id], self._read_at = str(record.error), -math.inf
            own.errors = sorted({*own.errors, kind_of(str(record.error))})
        elif record.state in _WORKED or record.yielded:
            own.has_worked = True
            if work.run.id in self._started_since:  # an older run may outlive its node's failure
                own.errors, own.cleared = [], sorted({*own.cleared, *own.errors})
                self._failed, self._started_since = {}, set()
        if repr(own) != before:
            own.write(self._array, self._task)

    def pauses(self, is_idle: bool, is_leaving: bool = False) -> bool:
        """Returns whether the worker must take no run now. `is_leaving` means that none is left."""
        if self.has_stopped:
            return True
        if not (self._failed or self._given_back):
            self.is_paused = False
        elif is_leaving or time.monotonic() >= self._read_at + _READ_S:
            self._read_at = time.monotonic()
            workers = read_health(self._array) | {self._task: self._own}
            if self._given_back:
                self.is_paused = self._goes_on_waiting(workers)
            else:
                self.is_paused = self._begins_waiting(workers, is_idle, is_leaving)
        return self.is_paused

    def finish(self) -> str:
        """Returns why the worker has stopped, or "" if it may be started again."""
        if self._given_back and not self.has_stopped:
            self._set(Condition.STOPPED, "has stopped. No other worker had tried them by then")
        elif not self._given_back:
            self._set(Condition.ENDED)
        return self._own.complaint

    def _begins_waiting(self, workers: dict[int, Health], is_idle: bool, is_leaving: bool) -> bool:
        everyone = workers.values()
        unexplained = {k for k in self._own.errors if not is_configs_error(k, everyone)}
        stopped = (each for each in everyone if each.condition is Condition.STOPPED)
        alike = [each for each in stopped if unexplained.intersection(each.errors)]
        self._own.is_broken = any(each.is_broken and each.node == self._own.node for each in alike)
        enough = 1 if alike else 2 if is_leaving else self._slots + 2
        if len(self._failed) < enough or not unexplained:
            return False
        if not is_idle:  # a run that is under way may yet show that the node works
            return self._own.is_broken or bool(self._witnesses(workers))
        if not (
            self._own.is_broken or self._has_witness(workers) or self._expects_witness(workers)
        ):
            return False
        with suppress(LaunchError), Sweep(self._array.sweep_dir).submitting():
            self._give_back({k: e for k, e in self._failed.items() if kind_of(e) in unexplained})
        return bool(self._given_back)

    def _give_back(self, errors: dict[str, str]) -> None:
        array, task = self._array, self._task
        method = method_of(SearchFolder.of(array)) if array.search else None
        if method and method.folder.ending():
            return
        for work in (array.work(task, run_id) for run_id in errors):
            with work.run.owned(), work.run.editing() as record:
                is_replaced = (
                    method and record.search and method.is_replaced(work.run, record.search)
                )
                if record.job == work.ticket and record.state is State.FAILED and not is_replaced:
                    record.apply(Event.SUBMIT, f"on {self._own.node}: {record.error}", record.cause)
                    array.queue.give_back(task, work.run.id)
                    self._given_back.append(work.run.id)
        if self._given_back:
            self._complaint = f"Its runs kept failing, the last with: {[*errors.values()][-1]}"
            self._set(Condition.WAITING, "waits for another to try its runs")

    def _goes_on_waiting(self, workers: dict[int, Health]) -> bool:
        runs = (self._array.work(self._task, run_id).run for run_id in self._given_back)
        records = [run.record_or_fault() for run in runs]
        if self._own.is_suspect(workers.values()):
            self._own.is_broken |= any(each.state in _WORKED or each.yielded for each in records)
            if self._own.is_broken:
                fault = f"hydra.launcher.exclude={self._own.node} avoids that node"
                self._set(
                    Condition.STOPPED, f"has stopped, since its runs work elsewhere ({fault})"
                )
                return True
            if not all(record.state.is_final for record in records):
                if self._has_witness(workers):
                    return True
                if self._expects_witness(workers):  # which may need this worker's resources
                    self._set(Condition.STOPPED, "has left its runs to the workers that are queued")
                    return True
        self._failed, self._started_since, self._given_back = {}, set(), []
        self._set(Condition.WORKING)
        return False

    def _has_witness(self, workers: dict[int, Health]) -> bool:
        jobs = (self._query().get(task, Job(is_live=True)) for task in self._witnesses(workers))
        return any(job.is_live and not job.queued for job in jobs)

    def _witnesses(self, workers: dict[int, Health]) -> list[int]:
        """Returns the workers that say that they are at work, and have not had these errors."""
        own = {k for k in self._own.errors if not is_configs_error(k, workers.values())}
        working = (task for task, each in workers.items() if each.condition is Condition.WORKING)
        return [task for task in working if own.isdisjoint(workers[task].errors)]

    def _expects_witness(self, workers: dict[int, Health]) -> bool:
        """Whether a worker is yet to start, and no other node has had the same errors."""
        elsewhere = {k for w in workers.values() if w.node != self._own.node for k in w.errors}
        coming = (j.is_live and (j.queued or t not in workers) for t, j in self._query().items())
        return not elsewhere.issuperset(self._own.errors) and any(coming)

    def _query(self) -> dict[int, Job]:
        if time.monotonic() >= self._queried_at + _QUERY_S:
            self._queried_at, self._jobs = time.monotonic(), {}
            with suppress(SchedulerError):  # a container may lack the scheduler's commands
                self._jobs = self._scheduler.query({self._array: self._array.tasks})[self._array]
        return self._jobs

    def _set(self, condition: Condition, why: str = "") -> None:
        own = self._own
        own.condition = condition
        own.complaint = why and f"A worker on {own.node} {why}. {self._complaint}"
        own.write(self._array, self._task)
