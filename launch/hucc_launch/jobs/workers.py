"""What has become of an array's jobs, and so of the runs that they hold or that wait for one."""

import functools
import math
from collections.abc import Mapping

from hucc_launch.common.files import read_tail
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.record import Cause, State
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Ending, Job, scheduler_of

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
        return min(
            endings, key=lambda each: each[1].state is not State.CANCELLED, default=(0, never_taken)
        )

    @functools.cached_property
    def _vacancies(self) -> list[int]:
        """The workers that were never submitted, and those that were cut off."""
        missing = [task for task in self.array.tasks if task not in self.jobs]
        return missing + [task for task, end in self._endings.items() if end and end.resubmit]

    @functools.cached_property
    def _endings(self) -> dict[int, Ending | None]:
        """What each ended worker means for the waiting runs. None if it found none to take."""
        return {task: self._ending(task) for task in sorted(self.jobs.keys() - self.live.keys())}

    def _ending(self, task: int) -> Ending | None:
        last_start = read_tail(self.array.log(task), 4096).rpartition(b"hucc: starting")[2]
        if NOTHING_LEFT.encode() in last_start:
            return None
        ending = self.ending(task, State.PENDING)
        if ending.state is State.FAILED and any(each.is_due for each in self.array.held_by(task)):
            # It died under a run. That run takes the blame, and the others get another worker.
            return Ending(State.PREEMPTED, resubmit=True)
        return ending
