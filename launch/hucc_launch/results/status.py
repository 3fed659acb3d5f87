"""The true state of runs: the state that each recorded, corrected by the state of its job.

This module only reads. It queries each cluster at most twice: with squeue, and then with sacct for
the jobs that have left the queue.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hucc_launch.common.errors import LaunchError, last_line
from hucc_launch.common.files import is_locked, read_tail
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder
from hucc_launch.folders.sweep_folder import JobArray, array_of
from hucc_launch.results.endings import Ending, read_ending
from hucc_launch.results.workers import Workers
from hucc_launch.slurm import commands
from hucc_launch.slurm.commands import ArrayId, Job, SlurmError
from hucc_launch.slurm.limits import is_lasting, retry_command
from hucc_launch.slurm.site import clusters_for


@dataclass
class RunStatus:
    folder: RunFolder
    record: dict[str, Any]
    state: str
    error: str | None
    note: str = ""
    job: Job | None = None  # the SLURM job, for as long as SLURM remembers it
    live: bool = False  # a job or process is running it, or will
    blocked: bool = False  # its job is queued, but exceeds a limit and cannot start
    inferred: bool = False  # `state` differs from the state that the run recorded
    # In an array of workers: the one that holds the run, or else the one that explains its wait.
    worker: int | None = None
    awaits_worker: bool = False
    ending: Ending | None = None  # what became of it, if it was waiting and no worker is left

    @property
    def place(self) -> tuple[JobArray, int] | None:
        if not (ticket := self.record.get("job")):
            return None
        array, task = array_of(self.folder, ticket)
        return (array, task if self.worker is None else self.worker) if array.exists else None

    @property
    def on_slurm(self) -> bool:
        """Whether it was submitted to SLURM, from this folder."""
        return (place := self.place) is not None and place[0].has_slurm_jobs

    @property
    def finished(self) -> bool:
        return self.state in ("done", "pruned")

    @property
    def stranded(self) -> bool:
        """Whether the run is unfinished and has no job to finish it."""
        return self.state not in FINAL_STATES and not self.live

    def settle(self, state: str, error: str | None = None, note: str = "") -> None:
        self.inferred = state != self.state
        if error:  # it may quote a job's log
            with contextlib.suppress(OSError, LaunchError):
                error = self.folder.secrets().redacted(error)
        self.state, self.error, self.note = state, error, note


@dataclass
class Survey:
    runs: list[RunStatus]
    live_jobs: list[Job] = field(default_factory=list)
    unanswered: SlurmError | None = None  # if set, unfinished runs keep their recorded states
    workers: dict[JobArray, Workers] = field(default_factory=dict)
    searching: Sequence[JobArray] = ()  # the arrays of searches that may add runs

    def vacancies(self) -> dict[JobArray, list[int]]:
        """Returns the workers to submit, in the arrays whose runs are waiting for one."""
        waiting = (run for run in self.runs if run.awaits_worker and run.state not in FINAL_STATES)
        counts = Counter(run.place[0] for run in waiting if run.place)
        # A search needs its newest workers even while no run waits for them.
        newest = {(array.sweep.path, array.search): array for array in self.searching}
        arrays = {*counts, *newest.values()} & self.workers.keys()
        found = {a: self.workers[a].vacancies + self.workers[a].recalled(counts[a]) for a in arrays}
        return {array: tasks for array, tasks in found.items() if tasks}


def survey(
    folders: Sequence[RunFolder],
    earlier: Mapping[Path, RunStatus] | None = None,
    searching: Sequence[JobArray] = (),
) -> Survey:
    """Returns the status of each run, checked against the state of its job.

    `earlier` has statuses from since the sweep's last revision. Their records are not read again
    if the run has ended, or is still waiting for its job to start. The workers of the arrays in
    `searching` are looked up even if no run is theirs.
    """
    known = earlier or {}
    result = Survey([_again(known[f.path]) if f.path in known else recorded(f) for f in folders])
    result.searching = [array for array in searching if array.has_slurm_jobs]
    unfinished = [run for run in result.runs if run.state not in FINAL_STATES]
    queued = [run for run in unfinished if run.on_slurm]
    try:
        submitted = _ask_slurm(queued, result) if queued or result.searching else {}
    except SlurmError as error:
        result.unanswered, submitted = error, {}
    is_alive = functools.cache(lambda array: is_locked(array.alive))
    # A local job starts its runs in order, so none after the first unstarted one needs reading.
    unstarted: set[JobArray] = set()
    for run in sorted(unfinished, key=lambda each: each.record.get("number", 0)):
        array, task = run.place or (None, 0)
        before, is_submitted = known.get(run.folder.path), (array, task) in submitted
        if run.on_slurm:
            run.live = bool(result.unanswered or (run.job and run.job.is_live))
            is_waiting = run.awaits_worker or (run.job and run.job.state == "PENDING")
        else:
            run.live, is_waiting = bool(array and is_alive(array)), array in unstarted
        if before and run.on_slurm and not (run.live or is_submitted):
            run.settle(before.state, before.error, before.note)
        elif not run.live:
            _explain_jobless(run, is_submitted)
        else:
            if before and not (is_waiting and before.record.get("state") == "pending"):
                _read_again(run)
            if array and run.state == "pending" and not run.record.get("attempts"):
                unstarted.add(array)
            if run.state not in FINAL_STATES:
                _explain_live(run)
    return result


def _again(run: RunStatus) -> RunStatus:
    return _status(run.folder, run.record)


def _status(folder: RunFolder, record: dict[str, Any]) -> RunStatus:
    if error := record.get("error"):
        with contextlib.suppress(OSError, LaunchError):  # a config that cannot be read
            error = folder.released_secrets(record).redacted(error)
    return RunStatus(folder, record, record.get("state", "pending"), error)


def _read_again(run: RunStatus) -> None:
    latest = recorded(run.folder)
    if latest.record.get("job") != run.record.get("job"):
        run.worker, run.awaits_worker, run.live = None, False, latest.state not in FINAL_STATES
    run.record, run.state, run.error = latest.record, latest.state, latest.error
    run.live = run.live and run.state not in FINAL_STATES


def recorded(folder: RunFolder) -> RunStatus:
    return _status(folder, folder.record_or_fault())


def _ask_slurm(runs: Sequence[RunStatus], result: Survey) -> dict[tuple[JobArray, int], ArrayId]:
    """Finds each run's job. Returns the array id of every task that was ever submitted."""
    arrays = {run.place[0] for run in runs if run.place} | {*result.searching}
    # Read the receipts before the queue, so that a job submitted in between does not seem to be
    # lost.
    submitted = {
        (array, task): ArrayId(receipt.job_id, receipt.cluster)
        for array in arrays
        for receipt in array.receipts()
        for task in receipt.tasks
    }
    # A submitter that was killed may have left a job without a receipt, on any cluster it named.
    clusters = {array_id.cluster for array_id in submitted.values()}
    clusters |= {cluster for array in arrays for cluster in clusters_for(array.options)}
    jobs = commands.queue({array.plan["user"] for array in arrays}, sorted(clusters))
    result.live_jobs = [job for job in jobs if job.is_live]
    by_id = {(job.array, job.task): job for job in jobs}
    by_script = {(job.script, job.task): job for job in result.live_jobs}
    shared = [array for array in arrays if array.is_shared]
    places = {run.place for run in runs if run.place}
    places |= {(array, task) for array in shared for task in range(len(array.tasks))}
    found: dict[tuple[JobArray, int], Job | None] = {}
    forgotten = {}
    for array, task in places:
        job = by_script.get((str(array.script), task))
        if not job and (array_id := submitted.get((array, task))):
            job = by_id.get((array_id, task))
            if not job:
                forgotten[array, task] = array_id
        found[array, task] = job
    if forgotten:
        ended = commands.history(set(forgotten.values()))
        by_id = {(job.array, job.task): job for job in ended if not job.is_live}
        found |= {place: by_id.get((array_id, place[1])) for place, array_id in forgotten.items()}

    for array in shared:
        own = {task: job for (each, task), job in found.items() if each is array and job}
        tasks = {task for each, task in submitted if each is array}
        result.workers[array] = Workers(array, own, tasks)
    speakers = {array: workers.speaker() for array, workers in result.workers.items()}
    for run in runs:
        assert run.place is not None
        if (array := run.place[0]).is_shared:
            run.worker = result.workers[array].holders.get(run.folder.path.name)
            if run.worker is None:
                run.awaits_worker, (run.worker, run.ending) = True, speakers[array]
        run.job = found[run.place]
    return submitted


def _explain_live(run: RunStatus) -> None:
    if run.job and run.job.state not in ("RUNNING", "COMPLETING", "SUSPENDED"):
        reason = "queued" if run.job.reason == "None" else f"queued: {run.job.reason}"
        if is_lasting(run.job.reason):
            run.blocked = True
            reason += (
                ", so it cannot start. Cancel it, and change the request with "
                f"`{retry_command(run.job.reason, run.folder.path.parent)}`"
            )
        if run.state == "running":
            run.settle("preempted", note=f"lost its node, or was killed; {reason}")
        else:
            run.note = reason
    elif run.state == "preempted" and run.record.get("yielded"):
        run.note = "waiting for other runs to reach its rung"
    elif run.awaits_worker and run.state != "running":
        run.note, run.job = "waiting for a free worker", None
    elif run.state == "pending":
        run.note = "starting" if run.job else "waiting for a free slot"


def _explain_jobless(run: RunStatus, submitted: bool) -> None:
    # Read the record again, because the run may have ended or been resubmitted since the first
    # read.
    owned = run.folder.is_owned
    _read_again(run)
    if run.state in FINAL_STATES:
        return
    array, task = run.place or (None, 0)
    stopped = "pending" if run.state == "pending" else "preempted"
    if owned or run.live:
        run.live = True
    elif run.folder.cancel_marker.exists():
        run.settle("cancelled")
    elif array is None and run.record.get("job"):
        run.settle(stopped, note="this copy lacks the sweep's .hucc folder: repeat the command")
    elif array and array.original:
        note = f"its job belongs to {array.original}; to run it here, use {PROGRAM} retry"
        run.settle(stopped, note=note)
    elif array is None and run.state == "running":
        run.settle("failed", "killed, or its machine went down")
    elif array is None:
        run.note = "resume it with hydra.run.dir"
    elif not array.options.on_slurm:
        run.settle(stopped, note=f"interrupted: repeat the command, or use {PROGRAM} retry")
    elif not submitted:
        interrupted = f"not submitted ({PROGRAM} wait submits it): the submission was interrupted"
        run.note = last_line(read_tail(array.refusal, 2048)) or interrupted
    elif run.ending and run.ending.state == "preempted":
        run.note = run.ending.note
    else:
        run.settle(*(run.ending or read_ending(array, task, run.job, run.state)))
