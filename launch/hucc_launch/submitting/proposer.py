"""Makes a search's next runs for one worker: `proposer ARRAY SOCKET`.

It loads the app as a run would, so that it can compose and check configs. Each message on the
socket is a request, and is answered with {"queued": N}, or with {"error": CAUSE} and nothing more.
Every decision is made from the sweep's files, under the sweep's lock, so it may die at any time.
"""

import json
import os
import socket
import sys
import time
import traceback
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra

from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.common.files import read_bytes
from hucc_launch.jobs import config_files
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Request, SchedulerError
from hucc_launch.jobs.status import survey
from hucc_launch.planning.planned_run import Action
from hucc_launch.planning.planner import Planner
from hucc_launch.planning.top_up import Additions, connect, top_up
from hucc_launch.running.app import Task, load_app
from hucc_launch.running.job_config import use_frozen_configs
from hucc_launch.search.definition import SearchEnding, SearchFolder
from hucc_launch.search.history import History
from hucc_launch.search.methods import method_of
from hucc_launch.search.strategy import Method
from hucc_launch.submitting import submission

_SURVEY_S = 300  # how often a worker looks for lost ones while the search has more to propose


class Proposer:
    def __init__(self, array: JobArray, task: Task) -> None:
        self._array, self._task, self._folder = array, task, SearchFolder.of(array)
        self._sweep, self._history = self._folder.sweep, History()
        self._next_survey = time.monotonic() + _SURVEY_S
        self._load(self._folder.read().token)

    def _load(self, token: str) -> None:
        master = config_files.loads(read_bytes(self._folder.master))
        use_frozen_configs(master)
        loader = GlobalHydra.instance().config_loader()
        own_arguments = self._array.plan["entry"].get("own_arguments", [])
        self._planner = Planner(loader, master, self._task, self._sweep, own_arguments)
        self._token = token

    def propose(self) -> int:
        """Queues one trial, or all the confirmations or forks that are due. Returns their runs."""
        array, sweep, history = self._array, self._sweep, self._history
        with sweep.submitting(changes_runs=False):
            array.queue.add_announced(sweep.path)
            search = (method := method_of(self._folder)).search
            if self._folder.ending() or search.snapshot != array.plan["snapshot"]:
                return 0
            if search.token != self._token:
                self._load(search.token)
            # While this waited for the lock, another worker may have queued runs.
            if not method.takes_turns and (waiting := len(array.queue.waiting())):
                return waiting
            history.refresh(sweep, search)
            history.elapsed_s = self._folder.elapsed_s(search.token)
            queued, ending = self._top_up(method)
            # Without this, a search would depend on someone who waits for it.
            is_needed = ending and (queued or not (method.takes_turns and array.queue.waiting()))
            if history.unfinished and (is_needed or time.monotonic() > self._next_survey):
                self._look_after_workers()
                if not queued:
                    history.refresh(sweep, search)
                    queued, ending = self._top_up(method)
                    queued = queued or (0 if method.takes_turns else len(array.queue.waiting()))
            if ending and not history.unfinished:
                self._folder.end(ending)
                print(f"hucc: the search has ended: {ending.reason}", flush=True)
            return queued

    def _top_up(self, method: Method) -> tuple[int, SearchEnding | None]:
        self._planner.list_folder()
        added = top_up(method, self._history, self._planner, Request(self._array.options), room=1)
        queued = self._queue(method, added)
        method.tidy(self._history)
        return queued, added.ending

    def _queue(self, method: Method, added: Additions) -> int:
        array, sweep, search = self._array, self._sweep, method.search
        if found := [run.id for run in added.runs if run.action is not Action.NEW]:
            search.earlier |= {run_id: self._history.runs[run_id].proposal for run_id in found}
            self._folder.write(search)
        started = [run for run in added.runs if run.action.gives_job]
        number = submission.number_new_runs(started, len(self._planner.present))
        submission.write_invalid(sweep, search, added.invalid, number)
        submission.write_templates(sweep, started, array.is_private)
        connect(started, method, self._history)
        for run in started:
            array.queue.announce(run.number, run.id)
            submission.give_ticket(array.work(0, run.id), run)
        array.queue.add_announced(sweep.path)
        return len(started)

    def _look_after_workers(self) -> None:
        """Queues or ends the runs of workers that are gone, and submits the missing workers."""
        self._next_survey = time.monotonic() + _SURVEY_S
        try:
            found = survey([self._sweep.run(run_id) for run_id in self._history.unfinished])
            if found.unanswered:
                raise found.unanswered
            for run in found.runs:
                if run.is_inferred and run.state.is_final:
                    submission.record_ending(run)
                elif run.stranded and run.array == self._array and run.worker is not None:
                    self._array.queue.give_back(run.worker, run.folder.id)
            submission.submit_missing(self._sweep, found)
        except SchedulerError as error:
            print(f"No further workers could be submitted from this node: {error}", flush=True)


def main() -> None:
    array, channel = JobArray(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)

    def serve(task: Task) -> None:
        proposer = Proposer(array, task)
        for name in ("CUDA_VISIBLE_DEVICES", "HUCC_TASK_RANK"):
            os.environ.pop(name, None)  # a worker that this submits must not inherit them
        while channel.recv(16):
            channel.send(json.dumps({"queued": proposer.propose()}).encode())
        os._exit(0)  # the rest of the app's main program must not run

    try:
        load_app(array, serve)
    except Exception as error:
        traceback.print_exc()
        cause = str(error) if isinstance(error, LaunchError) else one_line(error)
        channel.send(json.dumps({"error": cause[:2000]}).encode())
    os._exit(1)


if __name__ == "__main__":
    main()
