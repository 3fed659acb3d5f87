"""The true state of runs: the state that each has recorded, corrected by the state of its job.

This module only reads, and asks each scheduler once.
"""

import contextlib
import functools
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hucc_launch.common.errors import LaunchError, last_line
from hucc_launch.common.files import read_tail
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.record import Cause, Record, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray, awaited, known_array
from hucc_launch.jobs.health import Condition, Health, read_health
from hucc_launch.jobs.scheduler import (
    Ending,
    Job,
    SchedulerError,
    by_scheduler,
    scheduler_named,
    scheduler_of,
)

# A job that shares its runs ends its log with this if it has found no more work.
NOTHING_LEFT = "hucc: no runs are left for this worker"


class Workers:
    """What has become of an array's jobs: of those that were asked about, and were submitted."""

    def __init__(self, array: JobArray, jobs: Mapping[int, Job]) -> None:
        self.array, self.jobs = array, jobs
        self.live = {task: job for task, job in jobs.items() if job.is_live}
        # This is read after the jobs' states, so what an ended job holds can no longer change.
        self.holders = array.queue.holders()

    def ending(self, task: int, state: State) -> Ending:
        return scheduler_of(self.array.options).ending(self.array, task, self.jobs[task], state)

    @functools.cached_property
    def why_unsubmitted(self) -> str:
        interrupted = f"not submitted ({PROGRAM} wait submits it): the submission was interrupted"
        return last_line(read_tail(self.array.refusal, 2048)) or interrupted

    def to_submit(self, waiting_runs: int) -> list[int]:
        """Returns the workers that should be submitted, while this many runs wait for one."""
        if not self.array.search:
            return self._vacancies
        # A search may have new work for those that had found none.
        idle = [task for task, ending in self._endings.items() if not ending]
        coming = len(self._vacancies) + sum(bool(job.queued) for job in self.live.values())
        wanted = math.ceil(waiting_runs / self.array.options.runs_per_job) - coming
        return self._vacancies + idle[: max(0, wanted)]

    @functools.cached_property
    def for_waiting_runs(self) -> tuple[int, Ending | None]:
        """The worker whose state best explains why a run waits, and its ending if it has ended."""
        if self.live:
            return min(self.live, key=lambda task: bool(self.live[task].queued)), None
        if coming := self.to_submit(waiting_runs=1):
            note = f"its worker has ended ({PROGRAM} wait submits it again)"
            return coming[0], Ending(State.PREEMPTED, note=note, resubmit=True)
        endings = [(task, ending) for task, ending in self._endings.items() if ending]
        never_taken = Ending(State.FAILED, "its workers ended without taking it", Cause.CLUSTER)
        task, ending = min(
            endings, key=lambda each: each[1].state is not State.CANCELLED, default=(0, never_taken)
        )
        # Whatever has ended that worker, it was not a run that still waits.
        return task, ending._replace(cause=ending.cause and Cause.CLUSTER)

    @functools.cached_property
    def _vacancies(self) -> list[int]:
        """The workers that were never submitted, and those that were cut off."""
        missing = [task for task in self.array.tasks if task not in self.jobs]
        return missing + [task for task, end in self._endings.items() if end and end.resubmit]

    @functools.cached_property
    def _endings(self) -> dict[int, Ending | None]:
        """What each ended worker means for the waiting runs. None if it found none to take."""
        return {task: self._ending(task) for task in sorted(self.jobs.keys() - self.live.keys())}

    @functools.cached_property
    def _health(self) -> dict[int, Health]:
        return read_health(self.array)

    def _ending(self, task: int) -> Ending | None:
        if (health := self._health.get(task)) and health.condition is Condition.STOPPED:
            if health.is_suspect(self._health.values()):
                return Ending(State.FAILED, health.complaint, Cause.CLUSTER)
            return Ending(State.PREEMPTED, resubmit=True)
        last_start = read_tail(self.array.log(task), 4096).rpartition(b"hucc: starting")[2]
        if NOTHING_LEFT.encode() in last_start:
            return None
        ending = self.ending(task, State.PENDING)
        if ending.state is State.FAILED and any(each.is_due for each in self.array.held_by(task)):
            # It died under a run. That run takes the blame, and the others get another worker.
            return Ending(State.PREEMPTED, resubmit=True)
        return ending


class RunStatus:
    """A run as it has recorded itself, until `survey` corrects that."""

    def __init__(self, folder: RunFolder, record: Record | None = None) -> None:
        self.folder, self.note = folder, ""
        self.job: Job | None = None
        self.live = False  # whether a job or a process is running it, or will
        self.needs_job = False  # whether its job should be submitted, or submitted again
        self.earlier: list[RunStatus] = []  # the unfinished runs of other sweeps that it waits for
        self.worker: int | None = None  # the task that holds it, or whose state explains its wait
        self.take(record or folder.record_or_fault())

    def take(self, record: Record) -> None:
        self.record, self.state, self.cause = record, record.state, record.cause
        self.error = record.error
        if record.error:
            with contextlib.suppress(OSError, LaunchError):  # a config that cannot be read
                self.error = self.folder.released_secrets(record).redacted(record.error)

    @functools.cached_property
    def array(self) -> JobArray | None:
        """The array that its ticket names. A copy that lacks the hidden folder has none."""
        if self.record.job:
            with contextlib.suppress(FileNotFoundError):
                return known_array(self.folder.path.parent, self.record.job.partition("/")[0])
        return None

    @property
    def task(self) -> int:
        """The task that its ticket names."""
        return int((self.record.job or "/0").partition("/")[2])

    @property
    def finished(self) -> bool:
        return self.state in (State.DONE, State.PRUNED)

    @property
    def is_inferred(self) -> bool:
        """Whether its state differs from the one that it has recorded."""
        return self.state is not self.record.state

    @property
    def stranded(self) -> bool:
        """Whether the run is unfinished and has no job to finish it."""
        return not (self.state.is_final or self.live)

    def settle(self, ending: Ending) -> None:
        if not (ending.state is State.PREEMPTED and self.state is State.PENDING):
            self.state = ending.state
        if self.state is not State.PENDING:  # or else its last failure may be why no job is left
            self.error, self.cause = ending.error, ending.cause
        self.note, self.needs_job = ending.note, ending.resubmit
        if ending.error:  # it may quote a job's log
            with contextlib.suppress(OSError, LaunchError):
                self.error = self.folder.secrets().redacted(ending.error)


@dataclass
class Survey:
    runs: list[RunStatus]
    workers: dict[JobArray, Workers] = field(default_factory=dict)
    unanswered: SchedulerError | None = None  # if set, unfinished runs keep their recorded states
    to_submit: dict[JobArray, set[int]] = field(default_factory=dict)  # the jobs that are missing
    ready: dict[JobArray, list[RunStatus]] = field(default_factory=dict)  # no longer need to wait
    earlier: "Survey | None" = None  # of the runs that the deferred ones follow


def survey(
    folders: Sequence[RunFolder],
    earlier: Mapping[Path, RunStatus] | None = None,
    searching: Sequence[JobArray] = (),
) -> Survey:
    """Returns the status of each run, checked against the state of its job.

    Args:
        folders: The runs.
        earlier: Statuses from since the sweep's last revision. Their records are not read again if
            the run has ended, or cannot have started.
        searching: The arrays of searches that may add runs, the newest last. Their workers are
            looked up even if no run is theirs.
    """
    known = {path: run.record for path, run in (earlier or {}).items() if not run.record.unreadable}
    found = Survey([RunStatus(folder, known.get(folder.path)) for folder in folders])
    unfinished = [(run, run.array) for run in found.runs if not run.state.is_final]
    _explain_deferred(found, [(run, a) for run, a in unfinished if a and _defers(a)])
    unfinished = [(run, array) for run, array in unfinished if not (array and _defers(array))]
    searching = [array for array in searching if not array.is_deferred]
    unanswered = _ask_schedulers(found, unfinished, searching)

    to_submit: dict[JobArray, set[int]] = defaultdict(set)
    waiting: Counter[JobArray] = Counter()
    unstarted = set()  # a job starts its runs in order, so the runs after these have not started
    for run, array in sorted(unfinished, key=lambda pair: pair[0].record.number):
        if array in unanswered:
            run.live = True
        elif array and (workers := found.workers.get(array)):
            task = workers.holders.get(run.folder.id, None if array.is_shared else run.task)
            is_fresh = run.folder.path not in known
            _explain(run, workers, task, is_fresh or (array, task) in unstarted)
            if run.state is State.PENDING and not run.record.attempts:
                unstarted.add((array, task))
            if task is None and not run.state.is_final:
                waiting[array] += 1
            elif task is not None and run.needs_job:
                to_submit[array].add(task)
        elif _is_abandoned(run):
            run.settle(_without_job(run))

    # A search needs its newest workers even while no run waits for them.
    newest = {(array.sweep_dir, array.search): array for array in searching}
    for array in {*waiting, *newest.values()} & found.workers.keys():
        to_submit[array].update(found.workers[array].to_submit(waiting[array]))
    found.to_submit = {array: tasks for array, tasks in to_submit.items() if tasks}
    return found


def summary(runs: Iterable[RunStatus]) -> str:
    counts = Counter(run.state for run in runs).most_common()
    return ", ".join(f"{count:,} {state}" for state, count in counts)


def obstacle(earlier: RunStatus) -> str | None:
    """Returns why an unfinished run of an earlier stage needs its user, if it does."""
    if earlier.live or earlier.needs_job:
        return None
    if earlier.earlier:  # the cause lies further back
        return earlier.note
    path = earlier.folder.path
    retry = f"To go on: {PROGRAM} retry {shlex.quote(str(path.parent))}"
    if not earlier.folder.exists:
        what, retry = "is gone", "Put it back, or repeat the command with its new place"
    elif earlier.state is State.FAILED:
        what = f"failed: {(earlier.error or 'no error was recorded').rstrip('.')}"
    elif earlier.state is State.PRUNED:
        what, retry = "was pruned", "To go on, repeat that sweep's command without pruning"
    elif earlier.state is State.CANCELLED:
        what = "was cancelled"
    else:
        what = f"has stopped ({earlier.note})"
    return f"its earlier stage, {path}, {what}. {retry}"


def _defers(array: JobArray) -> bool:
    return array.is_deferred and not array.original


def _explain_deferred(found: Survey, deferred: Sequence[tuple[RunStatus, JobArray]]) -> None:
    """Explains the runs that have no job, because they follow runs of other sweeps."""
    waiting = [
        (run, array, awaited(array.sweep_dir, array.plan, run.record.after.values()))
        for run, array in deferred
        if _is_abandoned(run)
    ]
    if not (folders := {each.path: each for *_, own in waiting for each in own}):
        return
    found.earlier = survey(list(folders.values()))
    found.unanswered = found.earlier.unanswered
    unfinished = {run.folder.path: run for run in found.earlier.runs if run.state is not State.DONE}
    for run, array, own in waiting:
        run.earlier = [unfinished[each.path] for each in own if each.path in unfinished]
        if not run.earlier:
            run.note, run.needs_job = (
                f"its earlier stage is done; if it stays pending, {PROGRAM} wait starts it",
                True,
            )
            found.ready.setdefault(array, []).append(run)
        elif why := next(filter(None, map(obstacle, run.earlier)), None):
            run.note = why
        else:
            run.note, run.live = f"waiting for {run.earlier[0].folder.path}", True


def _ask_schedulers(
    found: Survey, runs: Sequence[tuple[RunStatus, JobArray | None]], searching: Sequence[JobArray]
) -> set[JobArray]:
    """Fills in the survey's workers. Returns the arrays whose scheduler has not answered."""
    tasks: dict[JobArray, set[int]] = {array: set() for array in searching}
    for run, array in runs:
        if array:
            tasks.setdefault(array, set()).add(run.task)
    asked = {a: a.tasks if a.is_shared else own for a, own in tasks.items() if not a.original}
    unanswered: set[JobArray] = set()
    for name, own in by_scheduler(asked).items():
        try:
            answer = scheduler_named(name).query(own)
            found.workers |= {array: Workers(array, jobs) for array, jobs in answer.items()}
        except SchedulerError as error:
            found.unanswered = error
            unanswered.update(own)
    return unanswered


def _explain(run: RunStatus, workers: Workers, task: int | None, is_current: bool) -> None:
    """Corrects a run's status. `task` is None if it waits in a shared queue.

    With `is_current`, the record is not read again unless the run's job has ended.
    """
    is_waiting = task is None
    run.worker, ending = workers.for_waiting_runs if task is None else (task, None)
    run.job = job = workers.jobs.get(run.worker)
    if job and job.is_live:
        run.live = True
        if not (is_current or (job.queued and run.state is State.PENDING)):
            _read_again(run)
        if not run.state.is_final:
            _explain_live(run, job, is_waiting)
    elif job and _is_abandoned(run):
        run.settle(ending or workers.ending(run.worker, run.state))
    elif not job and (run.state is State.PENDING or _is_abandoned(run)):
        run.note, run.needs_job = workers.why_unsubmitted, True


def _explain_live(run: RunStatus, job: Job, is_waiting: bool) -> None:
    if job.queued and run.state is State.RUNNING:
        run.settle(Ending(State.PREEMPTED, note=f"lost its node, or was killed; {job.queued}"))
    elif job.queued:
        run.note = job.queued
    elif run.state is State.PREEMPTED and run.record.yielded:
        run.note = "waiting for other runs to reach its rung"
    elif is_waiting and run.state is not State.RUNNING:
        run.note, run.job = "waiting for a free worker", None
    elif run.state is State.PENDING:
        run.note = "starting" if job.name else "waiting for a free slot"


def _read_again(run: RunStatus) -> None:
    ticket = run.record.job
    run.take(run.folder.record_or_fault())
    if is_resubmitted := run.record.job != ticket:
        del run.array
    run.live = (run.live or is_resubmitted) and not run.state.is_final


def _is_abandoned(run: RunStatus) -> bool:
    """Whether a run without a live job is still unfinished, and nothing else is about to run it."""
    is_owned = run.folder.is_owned
    _read_again(run)  # it may have ended or been resubmitted since the first read
    if run.state.is_final:
        return False
    run.live = run.live or is_owned
    if not run.live and run.folder.cancel_marker.exists():
        run.settle(Ending(State.CANCELLED))
    return run.stranded


def _without_job(run: RunStatus) -> Ending:
    """Explains an abandoned run about which there is no scheduler to ask."""
    if run.array:
        note = f"its job belongs to {run.array.original}; to run it here, use {PROGRAM} retry"
    elif run.record.job:
        note = "this copy lacks the sweep's .hucc folder: repeat the command"
    elif run.state is State.RUNNING:
        return Ending(State.FAILED, "killed, or its machine went down", Cause.CLUSTER)
    else:
        note = "resume it with hydra.run.dir"
    return Ending(State.PREEMPTED, note=note)
