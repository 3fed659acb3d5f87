"""A job's main program: `job TASK TIME_LEFT ARRAY...`. Every job is a worker on a queue."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hucc_launch.common.signals import StopRequest
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import task_rank
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.followers import followers
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.jobs.status import NOTHING_LEFT
from hucc_launch.running.backlog import Backlog, Proposals
from hucc_launch.running.processes import Starter, Waker
from hucc_launch.running.second_opinion import SecondOpinion
from hucc_launch.running.supervisor import POLL_S, Supervisor
from hucc_launch.search.definition import SearchFolder
from hucc_launch.search.methods import method_of


class Worker:
    """One start of a job. Call `supervisor.step` until that returns False, and then `finish`."""

    def __init__(
        self,
        arrays: Sequence[JobArray],
        task: int,
        time_left: str,
        starter: Starter,
        stop: StopRequest,
        make_proposals: Callable[[JobArray], Proposals] = Proposals,
        make_waker: Callable[[JobArray], Waker] = Waker,
    ) -> None:
        array = arrays[0]
        self._array, self._task = array, task
        held = [work for each in arrays for work in each.held_by(task)]
        if not array.is_shared:
            held.sort(key=lambda work: work.run.record_or_fault().number)
        runs = sum(map(len, array.plan["tasks"])) if array.is_shared else len(held)
        self.proposals, asks_first = None, False
        if array.search:
            method = method_of(SearchFolder.of(array))
            runs = max(runs, method.search.most_runs)
            self.proposals, asks_first = make_proposals(array), method.takes_turns
        elif not array.is_shared and runs <= array.options.runs_per_job:
            runs = sum(work.is_due for work in held)  # those that are left get the whole job
        slots, self._deadline = scheduler_of(array.options).start_job(arrays, runs, time_left)
        self._opinion = SecondOpinion(array, task, len(slots)) if array.is_shared else None
        self.backlog = Backlog(array, task, held, self.proposals, asks_first, self._opinion)
        # Each kind of slot needs an import, so forking gains only if there are more runs.
        warm = runs > len({tuple(slot.items()) for slot in slots})
        waker = make_waker(array)
        # Its last start may have been killed just after a run had ended.
        ended = (work.run.record_or_fault().state is State.DONE for work in held)
        waker.is_due = task_rank() == 0 and bool(followers(array.sweep_dir)) and any(ended)
        self.supervisor = Supervisor(
            self.backlog, slots, self._deadline, starter, warm, stop, waker
        )

    def finish(self) -> int:
        """Gives back the unfinished runs, and asks for a requeue if any are due. Returns a code."""
        array, task = self._array, self._task
        held = array.held_by(task)
        if task_rank() > 0:
            return int(held[0].run.task_failure.exists())
        # A run that the time limit has cut off stays here, to get all of it after the requeue.
        if array.is_shared and time.monotonic() < self._deadline:
            for work in held:
                if work.is_due:
                    array.queue.give_back(task, work.run.id)
        if self._opinion and (complaint := self._opinion.finish()):
            print(f"hucc: {complaint}", flush=True)
            return 1
        may_grow = self.backlog.may_grow and not SearchFolder.of(array).ending()
        waiting = [array.work(task, run_id) for run_id in array.queue.waiting()]
        if may_grow or any(work.is_due for work in (*held, *waiting)):
            array.requeue_marker(task).touch()
            return 0
        print(NOTHING_LEFT, flush=True)
        records = (work.run.record_or_fault() for work in held)
        return int(any(r.job == array.ticket(task) and r.state is State.FAILED for r in records))


def main(task: str, time_left: str, *paths: str) -> int:
    for inherited in ("HUCC_RUN", "HUCC_STARTED"):  # if a run has submitted this sweep
        os.environ.pop(inherited, None)
    arrays = [JobArray(Path(path)) for path in paths]
    with StopRequest() as stop, contextlib.closing(Starter()) as starter:
        worker = Worker(arrays, int(task), time_left, starter, stop)
        try:
            while worker.supervisor.step():
                starter.wait(POLL_S, worker.backlog.channels if worker.supervisor.can_start else ())
        finally:
            worker.supervisor.end_runs()
            if worker.proposals:
                worker.proposals.close()
        return worker.finish()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
