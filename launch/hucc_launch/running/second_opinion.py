"""Tells a broken node from a row of bad configs, by letting another worker try the same runs.

A worker whose runs keep failing gives them back, and takes no more. If they fail elsewhere too, it
goes on. If they work there, it ends.
"""

import functools
import math
import time
from contextlib import suppress

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import LockedError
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
        self._failed = 0  # how many runs have, since one last worked
        self._started_since: set[str] = set()  # the runs that started after the first of those
        self._given_back: list[str] = []
        self._example = ""  # the error of one of those
        self._questioned: set[str] = set()  # all that it has ever given back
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
            self._failed, self._read_at = self._failed + 1, -math.inf
            own.errors = sorted({*own.errors, kind_of(str(record.error))})
        elif record.state in _WORKED or record.yielded:
            own.has_worked = True
            if work.run.id in self._started_since:  # an older run may outlive its node's failure
                own.errors, own.cleared = [], sorted({*own.cleared, *own.errors})
                self._failed, self._started_since = 0, set()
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
        workers = read_health(self._array)
        if self._failed and not self._given_back and self._is_known_broken(workers):
            self._give_back(workers)
        if not self._given_back:
            self._set(Condition.ENDED)
        elif not self.has_stopped:
            self._stop("has ended while it waited for another to try its runs")
        return self._own.complaint

    def _unexplained(self, workers: dict[int, Health]) -> set[str]:
        return {kind for kind in self._own.errors if not is_configs_error(kind, workers.values())}

    def _stopped_alike(self, workers: dict[int, Health]) -> list[Health]:
        errors = self._unexplained(workers)
        stopped = (each for each in workers.values() if each.condition is Condition.STOPPED)
        return [each for each in (*stopped, *self._broken_before) if errors & set(each.errors)]

    @functools.cached_property
    def _broken_before(self) -> list[Health]:
        others = set(Sweep(self._array.sweep_dir).arrays()) - {self._array}
        return [each for array in others for each in read_health(array).values() if each.is_broken]

    def _is_known_broken(self, workers: dict[int, Health]) -> bool:
        own, alike = self._own, self._stopped_alike(workers)
        own.is_broken = any(each.is_broken and each.node == own.node for each in alike)
        return own.is_broken

    def _begins_waiting(self, workers: dict[int, Health], is_idle: bool, is_leaving: bool) -> bool:
        enough = 1 if self._stopped_alike(workers) else 2 if is_leaving else self._slots + 2
        if self._failed < enough or not self._unexplained(workers):
            return False
        if not is_idle:  # a run that is under way may yet show that the node works
            return self._is_known_broken(workers) or bool(self._witnesses(workers))
        if (
            self._is_known_broken(workers)
            or self._has_witness(workers)
            or self._expects_witness(workers)
        ):
            self._give_back(workers)
        return bool(self._given_back)

    def _give_back(self, workers: dict[int, Health]) -> None:
        """Queues all runs that have failed so on this node, in earlier jobs too.

        On mere suspicion, it does so once for each: an error may read differently every time.
        """
        array, node, errors = self._array, self._own.node, self._unexplained(workers)
        with suppress(LaunchError), Sweep(array.sweep_dir).submitting():
            method = method_of(SearchFolder.of(array)) if array.search else None
            if method and method.folder.ending():
                return
            for run_id, task in array.queue.holders().items():
                if run_id in self._questioned and not self._own.is_broken:
                    continue
                record = (run := array.work(task, run_id).run).record_or_fault()
                if (record.state, record.job, record.node) != (
                    State.FAILED,
                    array.ticket(task),
                    node,
                ):
                    continue
                is_replaced = method and record.search and method.is_replaced(run, record.search)
                if kind_of(error := str(record.error)) in errors and not is_replaced:
                    with suppress(LockedError), run.owned(), run.editing() as record:
                        record.apply(Event.SUBMIT, f"on {node}: {error}", record.cause)
                        array.queue.give_back(task, run_id)
                        self._given_back.append(run_id)
                        self._questioned.add(run_id)
                        self._example = error
        if self._given_back:
            self._set(Condition.WAITING, "waits for another to try its runs")

    def _goes_on_waiting(self, workers: dict[int, Health]) -> bool:
        runs = (self._array.work(self._task, run_id).run for run_id in self._given_back)
        records = [run.record_or_fault() for run in runs]
        if self._own.is_suspect(workers.values()):
            self._own.is_broken |= any(each.state in _WORKED or each.yielded for each in records)
            if self._own.is_broken:
                self._give_back(workers)  # those that have failed here a second time
                self._stop()
                return True
            if not all(record.state.is_final for record in records):
                if self._has_witness(workers):
                    return True
                if self._expects_witness(workers):  # which may need this worker's resources
                    self._stop("has left its runs to the workers that are queued")
                    return True
        self._failed, self._started_since, self._given_back = 0, set(), []
        self._set(Condition.WORKING)
        return False

    def _has_witness(self, workers: dict[int, Health]) -> bool:
        jobs = (self._query().get(task, Job(is_live=True)) for task in self._witnesses(workers))
        return any(job.is_live and not job.queued for job in jobs)

    def _witnesses(self, workers: dict[int, Health]) -> list[int]:
        """Returns the workers that have not had these errors, and say that they are at work.

        Of two that would wait for each other, the one on which a run has worked goes on.
        """

        def will_work(task: int, other: Health) -> bool:
            goes_first = (other.has_worked, task) > (self._own.has_worked, self._task)
            is_waiting = other.condition is Condition.WAITING
            return other.condition is Condition.WORKING or (is_waiting and goes_first)

        own = self._unexplained(workers)
        return [
            t for t, each in workers.items() if will_work(t, each) and own.isdisjoint(each.errors)
        ]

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

    def _stop(self, why: str = "") -> None:
        if self._own.is_broken:
            remedy = f"hydra.launcher.exclude={self._own.node} avoids that node"
            why = f"has stopped ({remedy}), since its runs work elsewhere"
        self._set(Condition.STOPPED, why)

    def _set(self, condition: Condition, why: str = "") -> None:
        own = self._own
        own.condition = condition
        own.complaint = (
            why and f"A worker on {own.node} {why}. Runs kept failing there with: {self._example}"
        )
        own.write(self._array, self._task)
