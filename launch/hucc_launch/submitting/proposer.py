"""Makes a search's next runs for one worker: `proposer ARRAY SOCKET`.

It loads the app as a run would, so that it can compose and check configs. Each message on the
socket is a request, and is answered with {"queued": N}, or with {"error": CAUSE} and nothing more.
Every decision is made from the sweep's files, under the sweep's lock, so it may die at any time.
"""

import json
import os
import socket
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra

from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.folders import config_files
from hucc_launch.folders.run_folder import failure
from hucc_launch.folders.sweep_folder import JobArray, known_array
from hucc_launch.planning.plan import Planner
from hucc_launch.planning.resources import Request
from hucc_launch.results.status import survey
from hucc_launch.running.app import Task, load_app
from hucc_launch.running.job_hydra import use_frozen_configs
from hucc_launch.search.decisions import next_runs
from hucc_launch.search.definition import PBT, TRIAL, Definition, Ending, Role, SearchFolder
from hucc_launch.search.forks import delete_spent_copies
from hucc_launch.search.history import History
from hucc_launch.slurm.commands import SlurmError
from hucc_launch.submitting.refilling import refill
from hucc_launch.submitting.searches import add_search_fields, invalid_run_id
from hucc_launch.submitting.submission import (
    Entry,
    entry_for,
    rewrite,
    with_ticket,
    write_templates,
)


class Proposer:
    def __init__(self, array: JobArray, task: Task) -> None:
        self._array, self._sweep, self._task = array, array.sweep, task
        self._folder = SearchFolder(array.sweep, str(array.search))
        self._history, self._token = History(array.sweep), ""
        self._load(self._folder.definition())

    def _load(self, search: Definition) -> None:
        master = config_files.loads(self._folder.master.read_bytes())
        use_frozen_configs(master)
        loader = GlobalHydra.instance().config_loader()
        self._planner = Planner(loader, master, self._task, self._sweep)
        self._planner.own_arguments = self._array.plan["entry"].get("own_arguments", [])
        self._token = search.token

    def propose(self) -> int:
        """Queues one trial, or all the confirmations or forks that are due. Returns their runs."""
        with self._sweep.submitting(changes_runs=False):
            self._array.queue.add_announced(self._sweep.path)
            search = self._folder.definition()
            if self._folder.ending() or search.snapshot != self._array.plan["snapshot"]:
                return 0
            if search.token != self._token:
                self._load(search)
            # While this waited for the lock, another worker may have queued runs.
            if search.method != PBT and (waiting := len(self._array.queue.waiting())):
                return waiting
            queued, ending = self._queue_runs(search)
            if search.method == PBT:
                delete_spent_copies(self._folder, search, self._history)
            unfinished = [run.id for run in self._history.runs.values() if not run.is_final]
            if ending and not unfinished:
                self._folder.end(ending)
                print(f"hucc: the search has ended: {ending.reason}", flush=True)
            elif ending and self._array.options.on_slurm and (queued or search.method != PBT):
                self._replace_workers(unfinished)
            return queued

    def _queue_runs(self, search: Definition) -> tuple[int, Ending | None]:
        history, elapsed_s, queued = self._history, self._folder.elapsed_s(search.token), 0
        while True:
            history.refresh(search)
            if isinstance(roles := next_runs(self._folder, search, history, elapsed_s), Ending):
                return queued, roles
            queued += (made := self._make(search, roles))
            if made and roles[0].stage == TRIAL:
                return queued, None

    def _make(self, search: Definition, roles: list[Role]) -> int:
        """Makes and queues those of one config's runs that do not exist. Returns their number."""
        history, number = self._history, self._history.folder_size
        try:
            runs = self._planner.playing(search, roles, Request(self._array.options))
        except LaunchError as error:
            self._record_invalid(search, roles[0], str(error.__cause__ or error))
            return 0
        self._planner.locate(runs, self._sweep.runs())
        unknown = [run for run in runs if run.id not in history.runs]
        if not unknown:  # other overrides have given the same config
            history.rejected.add(roles[0].config)
        new = [run for run in unknown if not self._array.run(run.id).record()]
        if found := {run.id: run.role._asdict() for run in unknown if run.role and run not in new}:
            search.earlier |= found
            self._folder.define(search)
        write_templates(self._sweep, new, self._array.is_private)
        entries = [entry_for(self._planner, self._sweep, r, number + i) for i, r in enumerate(new)]
        add_search_fields(entries, self._folder, search, runs)
        self._add(entries)
        return len(entries)

    def _record_invalid(self, search: Definition, role: Role, cause: str) -> None:
        """Records a failed run, from which the sampler learns to avoid such configs."""
        fields: dict[str, Any] = {"overrides": search.overrides(role), "search": role._asdict()}
        fields |= {"number": self._history.folder_size, "config_name": self._planner.config_name}
        fields |= failure(f"its config is invalid: {' '.join(cause.split())}")
        entry = Entry(self._array.run(invalid_run_id(search, role)), fields, is_new=True)
        rewrite(entry, wait_s=0)
        self._history.rejected.add(role.config)

    def _add(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._array.queue.announce(entry.fields["number"], entry.folder.path.name)
            rewrite(with_ticket(entry, self._array, 0), wait_s=0)
        self._array.queue.add_announced(self._sweep.path)

    def _replace_workers(self, unfinished: Sequence[str]) -> None:
        """Submits workers for runs that have lost theirs, or that wait while some have ended."""
        try:
            found = survey([self._array.run(run_id) for run_id in unfinished])
            if found.unanswered:
                raise found.unanswered
            refill(self._sweep, found)
        except SlurmError as error:
            print(f"No further workers could be submitted from this node: {error}", flush=True)


def main() -> None:
    path, channel = Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    array = known_array(path.parents[2], path.name)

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
