"""The launcher's files in a sweep folder, under `.hucc`: code snapshots and job arrays.

A run's record holds a ticket, `ARRAY/TASK`, which names the job that should run it. A job runs only
the runs that hold its ticket, so a superseded or duplicate job does nothing. The workers of an
array all have the ticket of its first task, and divide its runs through a queue.
"""

import functools
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from hucc_launch.common.errors import LaunchError, explaining_disk_errors
from hucc_launch.common.files import (
    atomic_file,
    locked,
    make_private,
    read_tail,
    read_versioned,
    write_json,
    write_text,
)
from hucc_launch.common.needs import Needs
from hucc_launch.common.secrets import user_key
from hucc_launch.folders.run_folder import FINAL_STATES, SWEEP_FORMAT, RunFolder, key_file
from hucc_launch.folders.run_queue import RunQueue
from hucc_launch.options import Options

# A job exits with this code when its runs have saved and it should be started again.
REQUEUE_CODE = 75
# A worker writes this in its log when it ends for lack of work.
NOTHING_LEFT = "hucc: no runs are left for this worker"
# In a search, a run or a supervisor that is killed is started again, this many times.
MAX_KILLS = 5
# The launcher keys whose text goes only into the batch script, and may be as private as that is.
_SCRIPT_KEYS = (
    *("setup", "python", "srun_args", "additional_parameters", "comment", "name", "account"),
    *("partition", "qos", "constraint", "exclude", "submitit_folder"),
)
_ARRAY_IN_SCRIPT = re.compile(r'\.job slurm \\\n +(.+?) "\$SLURM_ARRAY_TASK_ID"', re.DOTALL)


class Receipt(NamedTuple):
    """The record of one sbatch call."""

    job_id: str
    tasks: list[int]
    share: int  # how many of these tasks may run at once
    lane: str  # receipts with the same lane run one after another
    cluster: str = ""  # the one that sbatch chose, if it was given --clusters


class JobArray:
    """Jobs with the same code and resources. Each task runs a pack of runs, or is a worker."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sweep = Sweep(path.parents[2])
        self.script = path / "job.sh"
        self.private_plan = path / "private-plan.json"  # only if `is_private`
        self.alive = path / "alive"  # locked while a local job has tasks left
        self.queue = RunQueue(path)  # only if `is_shared`
        self._is_found = False

    @functools.cached_property
    def plan(self) -> dict[str, Any]:
        if not (plan := read_versioned(self.path / "plan.json", SWEEP_FORMAT)):
            raise LaunchError(f"{self.path}/plan.json is missing. Repeat the sweep's command.")
        if plan.get("private"):
            with suppress(PermissionError):
                plan |= read_versioned(self.private_plan, SWEEP_FORMAT)
        return plan

    @property
    def is_private(self) -> bool:
        """Whether its script and launcher keys came from something that not everyone may read."""
        return bool(self.plan.get("private"))

    @property
    def has_all_keys(self) -> bool:
        """False for another user if it is private, and in their copy of it."""
        return not self.is_private or os.access(self.private_plan, os.R_OK)

    def require_access(self, run: RunFolder, command: str) -> None:
        """Raises LaunchError if starting this run needs files that only another user may read."""
        has_values = not run.has_secrets or os.access(run.secrets_file, os.R_OK)
        if not (has_values and self.has_all_keys):
            raise LaunchError(
                f"{command}: {run.path} needs files that only the user who submitted it may read. "
                "Run the sweep's command yourself instead. Nothing was changed."
            )

    @property
    def exists(self) -> bool:
        """False in a copy of the sweep that lacks its hidden folder."""
        self._is_found = self._is_found or os.access(self.path / "plan.json", os.R_OK)
        return self._is_found

    @functools.cached_property
    def original(self) -> Path | None:
        """The sweep folder in which the SLURM jobs work, if this is a copy or has been moved."""
        with suppress(OSError):
            path = self._submitted_path()
            if path and not (os.access(path, os.F_OK) and path.samefile(self.path)):
                return path.parents[2]
        return None

    def _submitted_path(self) -> Path | None:
        if "path" in self.plan:
            return Path(self.plan["path"])
        named = _ARRAY_IN_SCRIPT.search(self.script.read_text())
        return Path(shlex.split(named[1])[0]) if named else None

    @property
    def has_slurm_jobs(self) -> bool:
        return self.options.on_slurm and not self.original

    @functools.cached_property
    def options(self) -> Options:
        return Options(**self.plan["options"])

    @property
    def needs(self) -> Needs | None:
        """The requirements of the array's largest run, or None if the app declares none."""
        return Needs(**needs) if (needs := self.plan.get("needs")) else None

    @property
    def tasks(self) -> list[list[str]]:
        """The ids of each task's runs."""
        tasks: list[list[str]] = self.plan["tasks"]
        return tasks

    @property
    def snapshot(self) -> Path:
        return self.sweep.code / str(self.plan["snapshot"])

    @property
    def search(self) -> str | None:
        """The name of the search for which its workers propose further runs, if any."""
        name: str | None = self.plan.get("search")
        return name

    @property
    def is_shared(self) -> bool:
        """Whether the tasks are workers, of which any may take any of the array's runs."""
        return bool(self.search) or (self.options.on_slurm and self.options.workers is not None)

    def ticket(self, task: int) -> str:
        return f"{self.path.name}/{0 if self.is_shared else task}"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.sweep.path / run_id)

    def runs(self, task: int) -> list[RunFolder]:
        """Returns the runs that a task may run."""
        packs = self.tasks if self.is_shared else [self.tasks[task]]
        if self.search:
            packs = [self.queue.waiting(), list(self.queue.holders())]
        return [self.run(run_id) for pack in packs for run_id in pack]

    def log(self, task: int) -> Path:
        return self.path / f"{task}.log"

    def make_logs_private(self) -> None:
        """Creates the tasks' logs, which keep their mode when a job opens them."""
        for task in range(len(self.tasks) if self.options.on_slurm else 1):
            make_private(self.log(task))

    def requeue_marker(self, task: int) -> Path:
        """Returns the file that a task creates to ask its batch script for a requeue."""
        return self.path / f"{task}.requeue"

    def receipts(self) -> list[Receipt]:
        try:
            return [
                Receipt(**each) for each in json.loads((self.path / "receipts.json").read_bytes())
            ]
        except FileNotFoundError:
            return []

    def add_receipt(self, receipt: Receipt) -> None:
        rows = [each._asdict() for each in (*self.receipts(), receipt)]
        for row in (each for each in rows if not each["cluster"]):
            del row["cluster"]  # so that releases without this field can read the file
        write_json(self.path / "receipts.json", rows)

    @property
    def refusal(self) -> Path:
        """The file that says why some tasks are not submitted, with sbatch's last error."""
        return self.path / "refusal.txt"


class Sweep:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = path / ".hucc"
        self.app_files = self._own / "app"
        self.code = self._own / "code"
        self.pruning = self._own / "pruning"
        self.searches = self._own / "searches"
        self.templates = self._own / "templates"

    def array(self, name: str) -> JobArray:
        return JobArray(self._own / "jobs" / name)

    def arrays(self) -> list[JobArray]:
        return [JobArray(plan.parent) for plan in sorted(self._own.glob("jobs/*/plan.json"))]

    def runs(self) -> list[RunFolder]:
        return [RunFolder(file.parent) for file in sorted(self.path.glob("*/run.json"))]

    def add_array(self, options: Options, tasks: list[list[str]], **plan: Any) -> JobArray:
        """Creates a job array and writes its plan. Call it inside `submitting()`."""
        taken = [int(path.name) for path in self._own.glob("jobs/[0-9]*")]
        if not taken:  # a copy may lack the arrays that its runs name
            tickets = (run.record_or_fault().get("job") for run in self.runs())
            taken = [int(ticket.partition("/")[0]) for ticket in tickets if ticket]
        array = self.array(f"{max(taken, default=0) + 1:04d}")
        array.path.mkdir(parents=True)
        plan |= {"options": options.recorded(), "tasks": tasks, "format": SWEEP_FORMAT}
        if options.on_slurm:
            plan["path"] = str(array.path)
        if plan.get("private"):
            whole = {name: plan[name] for name in ("format", "options", "derived") if name in plan}
            write_text(array.private_plan, json.dumps(whole, indent=2) + "\n", private=True)
            for name in whole.keys() - {"format"}:
                plan[name] = {k: v for k, v in whole[name].items() if k not in _SCRIPT_KEYS}
        write_json(array.path / "plan.json", plan)
        return array

    def key(self) -> bytes:
        """Returns the key of the digests of secrets. Only the sweep's owner may read it."""
        try:
            return key_file(self.path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return user_key()

    def keep_key(self) -> None:
        """Saves the key, so that ids stay the same on another machine.

        Raises LaunchError if the sweep's runs had another key, which has been lost.
        """
        if (path := key_file(self.path)).exists():
            return
        labelled = [run for run in self.runs() if run.record_or_fault().get("hidden")]
        if labelled and not any(run.secrets().has_label_by(user_key()) for run in labelled):
            raise LaunchError(
                f"{path} is missing. Without it, runs that read the environment cannot be matched "
                "with the earlier ones. Copy it from the original sweep, or choose a new "
                "hydra.sweep.dir. Nothing was submitted."
            )
        with atomic_file(path, private=True) as file:
            file.write(user_key())

    def revision(self) -> bytes:
        """Returns a value that changes whenever a command has submitted or cancelled runs."""
        return read_tail(self._own / "revision", 64)

    @contextmanager
    def submitting(self, changes_runs: bool = True) -> Iterator[None]:
        """Holds the sweep's lock, so that only one process at a time submits or cancels jobs."""
        if (self.path / "run.json").exists():
            raise LaunchError(f"{self.path} holds a single run. Choose another hydra.sweep.dir.")
        with explaining_disk_errors(self.path):
            is_new = not read_versioned(self.path / "sweep.json", SWEEP_FORMAT)
            self._own.mkdir(parents=True, exist_ok=True)
            with locked(self._own / "lock", wait_s=600):
                if is_new:
                    write_json(self.path / "sweep.json", {"format": SWEEP_FORMAT})
                try:
                    yield
                finally:
                    if changes_runs:
                        with suppress(OSError):
                            write_text(self._own / "revision", os.urandom(8).hex(), durable=False)


def array_of(run: RunFolder, ticket: str) -> tuple[JobArray, int]:
    name, _, task = ticket.partition("/")
    return known_array(run.path.parent, name), int(task)


@functools.lru_cache(maxsize=4096)
def known_array(sweep: Path, name: str) -> JobArray:
    """Returns a cached JobArray, so that its plan, which never changes, is read only once."""
    return Sweep(sweep).array(name)


def is_due(run: RunFolder, ticket: str) -> bool:
    """Whether the run holds this ticket, and is neither cancelled nor ended.

    Tasks other than the first ignore the recorded state, which only the first task keeps.
    """
    record = run.record_or_fault()
    mine = record.get("job") == ticket and not run.cancel_marker.exists()
    return mine and (record["state"] not in FINAL_STATES or task_rank() > 0)


def task_rank() -> int:
    return int(os.environ.get("HUCC_TASK_RANK", 0))


def job_name(array: JobArray, task: int, run: RunFolder) -> str:
    """Returns `hydra.job.id`, which differs between runs as it does under Hydra's launchers."""
    number = run.record_or_fault().get("number", 0)
    if not array.options.on_slurm:
        return str(number)
    name = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{task}"
    return f"{name}_{number}" if array.is_shared or len(array.tasks[task]) > 1 else name
