"""Waits for runs and searches, and meanwhile submits the jobs that are missing."""

import contextlib
import math
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from hucc_launch.common.signals import StopRequest
from hucc_launch.common.text import PROGRAM, printable
from hucc_launch.folders.record import Cause, Stage, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.failures import cause_of, cluster_lines, failure_lines
from hucc_launch.jobs.health import complaints
from hucc_launch.jobs.scheduler import NoAnswerError, NotInstalledError, scheduler_of
from hucc_launch.jobs.status import RunStatus, Survey, summary, survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import SearchFolder
from hucc_launch.submitting.submission import submit_missing


def wait(folders: Sequence[RunFolder], searches: Sequence[SearchFolder] = ()) -> list[RunStatus]:
    """Waits until no run can change any more, and returns their statuses.

    It also waits for the `searches`, and for the runs that they add. Ctrl-C stops the jobs that are
    this command's own processes, whose runs save first. All other jobs keep running.
    """
    watch = Watch(folders, searches)
    with StopRequest() as stop:
        while not stop:
            if (pause_s := watch.poll()) is None:
                runs = list(watch.runs.values())
                for line in (
                    *failure_lines(runs),
                    *cluster_lines(runs),
                    *map(_conclusion, searches),
                ):
                    print(printable(line), flush=True)
                return runs
            until = time.monotonic() + pause_s
            while time.monotonic() < until and not stop:
                time.sleep(0.05)
        attached = (scheduler_of(array.options).attached(array) for array in watch.arrays)
        own = set(filter(None, attached))
        said = "Stopping the runs, which save first." if own else "The jobs keep running."
        with contextlib.suppress(BrokenPipeError):  # Ctrl-C also ends a `| tee`
            print(said, flush=True)
        for process in own:
            process.terminate()
            process.wait()
    if own:
        print(
            f"To resume, repeat the command with the same hydra.sweep.dir, or use {PROGRAM} retry."
        )
    sys.exit(128 + (stop.signal or signal.SIGINT))


def has_succeeded(runs: Sequence[RunStatus], searches: Sequence[SearchFolder] = ()) -> bool:
    """Whether all runs and searches have finished. For a search, a bad config is a result."""
    names = {search.name for search in searches}

    def is_result(run: RunStatus) -> bool:
        made = run.record.search
        is_trial = made is not None and made.name in names and made.stage is not Stage.CONFIRMATION
        return is_trial and run.state is State.FAILED and run.cause is not Cause.CLUSTER

    is_complete = all((ending := search.ending()) and ending.is_complete for search in searches)
    return is_complete and all(run.finished or is_result(run) for run in runs)


class Watch:
    """A network disk can lag, so whatever a run has not recorded itself must be seen twice."""

    def __init__(self, folders: Sequence[RunFolder], searches: Sequence[SearchFolder]) -> None:
        self.runs: dict[Path, RunStatus] = {}
        self._open, self._searches = list(folders), list(searches)
        # The runs of a search that have already ended are not awaited.
        present = [run for search in searches for run in search.sweep.runs()]
        ended = (run for run in present if run.record_or_fault().state.is_final)
        self._seen = {folder.path for folder in (*folders, *ended)}
        self._sweeps = {path.parent for path in self._seen}
        self._revisions: dict[Path, bytes] = {}
        self._current: dict[Path, RunStatus] = {}  # the statuses since each sweep's last revision
        self._seen_once: set[Path] = set()
        self._said, self._noted, self._pause_s = "", set[str](), 0.0
        self._said_at = -math.inf
        self._causes: set[object] = set()  # only the first failure of each is shown at once

    @property
    def arrays(self) -> set[JobArray]:
        """The arrays of the runs and searches that are still awaited."""
        own = (self.runs.get(folder.path) or RunStatus(folder) for folder in self._open)
        searching = (array for search in self._searches for array in search.arrays())
        return {run.array for run in own if run.array}.union(searching)

    def poll(self) -> float | None:
        """Returns how long to pause until the next call, or None if nothing is left to wait for."""
        self._find_new_runs()
        self._note_revisions()
        searching = {search.path: search.arrays() for search in self._searches}
        arrays = [array for own in searching.values() for array in own]
        found = self._survey(self._open, arrays)
        if isinstance(found.unanswered, NotInstalledError):
            raise found.unanswered
        self.runs |= {run.folder.path: run for run in found.runs}

        # A search counts as stalled if it has no live worker, and none to submit.
        staffed = {*found.to_submit, *(a for a, workers in found.workers.items() if workers.live)}
        staffed |= {run.array for run in found.runs if run.array and _is_deferred(run)}
        missing = _missing_jobs(found)
        doubtful = {run.folder.path for run in found.runs if run.stranded or run.is_inferred}
        doubtful |= {run.folder.path for run in found.runs if run.record.unreadable}
        doubtful |= {array.path for array in missing}
        if not found.unanswered:
            doubtful |= {path for path, own in searching.items() if staffed.isdisjoint(own)}
        certain, self._seen_once = doubtful & self._seen_once, doubtful
        self._searches = [search for search in self._searches if search.path not in certain]
        notes = self._close([r for r in found.runs if r.folder.path not in doubtful - certain])
        notes += complaints(array for array in found.workers if array.is_shared)

        silence = found.unanswered
        try:
            for path in {array.sweep_dir for array in missing if array.path in certain}:
                if refusal := self._submit_missing(Sweep(path), arrays):
                    notes.append(f"There is no room for more jobs yet ({refusal}).")
        except NoAnswerError as error:
            silence = error
        for note in sorted(set(notes) - self._noted):
            print(printable(note), flush=True)
            self._noted.add(note)
        line = f"{silence} Still waiting." if silence else summary(self.runs.values())
        is_over = not (self._open or self._searches)
        if line != self._said and (is_over or time.monotonic() >= self._said_at + 1):
            self._said_at = time.monotonic()
            print(f"{time.strftime('%H:%M:%S')} {line}", flush=True)
            self._said, self._pause_s = line, 0.0
        return None if is_over else self._next_pause(found)

    def _close(self, runs: list[RunStatus]) -> list[str]:
        """Stops waiting for those of the runs that cannot change any more. Returns notes."""
        notes, closed = [], set()
        for run in runs:
            if run.state is State.FAILED and (cause := cause_of(run)) not in self._causes:
                self._causes.add(cause)
                overrides = " ".join(run.record.overrides)
                print(printable(f"{run.folder.id} failed: {run.error} [{overrides}]"))
            if run.state.is_final:
                closed.add(run.folder.path)
            elif run.stranded and not run.needs_job:
                closed.add(run.folder.path)
                if run.earlier:  # the last lines say why
                    continue
                error = f" Their last error was: {run.error}" if run.error else ""
                notes.append(f"Some runs will not continue: {run.note}.{error}")
            elif run.job and run.job.is_blocked:
                notes.append(f"Some jobs are {run.note}.")
        self._open = [folder for folder in self._open if folder.path not in closed]
        return notes

    def _next_pause(self, found: Survey) -> float:
        """A scheduler is asked less and less often while nothing changes."""
        arrays = self.arrays if found.unanswered or found.earlier else found.workers
        limits = (scheduler_of(array.options).poll_s for array in arrays)
        shortest, longest = max(limits, default=(0.2, 0.2))
        self._pause_s = min(max(1.2 * self._pause_s, shortest), longest)
        return max(self._pause_s, len(self._open) / 1000)

    def _find_new_runs(self) -> None:
        # The endings are read first, so that a search's last runs are not missed.
        searches, self._searches = self._searches, [s for s in self._searches if not s.ending()]
        names = {search.name for search in searches}
        for sweep in {search.sweep.path for search in searches}:
            for run in map(RunFolder, {*sweep.iterdir()} - self._seen):
                if run.exists:
                    self._seen.add(run.path)
                    if (proposal := run.record_or_fault().search) and proposal.name in names:
                        self._open.append(run)

    def _note_revisions(self) -> None:
        """A revision may change any record, and may start a failed run again."""
        for sweep in self._sweeps:
            if (revision := Sweep(sweep).revision()) != self._revisions.get(sweep):
                self._revisions[sweep] = revision
                self._current = {k: run for k, run in self._current.items() if k.parent != sweep}
                failed = {k for k, run in self.runs.items() if run.state is State.FAILED}
                self._open += map(RunFolder, failed - {folder.path for folder in self._open})

    def _survey(self, folders: Sequence[RunFolder], searching: Sequence[JobArray]) -> Survey:
        """Reads only the records that may have changed."""
        found = survey(folders, self._current, searching)
        self._current |= {run.folder.path: run for run in found.runs}
        return found

    def _submit_missing(self, sweep: Sweep, searching: Sequence[JobArray]) -> str | None:
        folders = [run.folder for path, run in self.runs.items() if path.parent == sweep.path]
        folders = folders or sweep.runs()  # it is an earlier stage
        with sweep.submitting(changes_runs=False):
            self._note_revisions()
            own = [array for array in searching if array.sweep_dir == sweep.path]
            return submit_missing(sweep, self._survey(folders, own))  # again, under the lock


def _is_deferred(run: RunStatus) -> bool:
    """Whether it waits for an earlier stage, and will get a job without its user."""
    return bool(run.array and run.array.is_deferred and (run.live or run.needs_job))


def _missing_jobs(found: Survey) -> set[JobArray]:
    """Returns the arrays for which something is to be submitted, in earlier stages too."""
    return {
        *found.to_submit,
        *found.ready,
        *(_missing_jobs(found.earlier) if found.earlier else ()),
    }


def _conclusion(search: SearchFolder) -> str:
    if not (ending := search.ending()):
        if any(array.is_deferred for array in search.arrays()[-1:]):
            return "The search has not started."
        return "The search has no workers left. Repeat its command to continue it."
    if not ending.is_complete:
        return f"The search has stopped: {ending.reason}."
    folder = shlex.quote(str(search.sweep.path))
    return f"The search is over: {ending.reason}. See: {PROGRAM} report {folder}"
