"""A job array's files: jobs with the same code and resources, each a worker on the array's queue.

A run's record holds a ticket, `ARRAY/TASK`, which names the job that may run it. A job runs only
the runs that hold its ticket, so a superseded or duplicate job does nothing. Jobs that share their
runs all have the ticket of the array's first task.
"""

import dataclasses
import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import read_versioned, write_json, write_text
from hucc_launch.common.needs import Needs
from hucc_launch.folders.record import Followed, Restarts
from hucc_launch.folders.run_folder import SWEEP_FORMAT, RunFolder, task_rank
from hucc_launch.folders.stages import folder_of
from hucc_launch.jobs.queue import RunQueue
from hucc_launch.jobs.snapshot import BOOT, launcher_version
from hucc_launch.options import Options

# In a search, a run or a supervisor that the cluster kills is started again this many times.
MAX_KILLS = 5
JOB_MODULE = "hucc_launch.running.job"
# The launcher keys whose text goes only into the batch script, and may be as private as that is.
_SCRIPT_KEYS = (
    *("setup", "python", "srun_args", "additional_parameters", "comment", "name", "account"),
    *("partition", "qos", "constraint", "exclude", "submitit_folder"),
)
_ARRAY_IN_SCRIPT = re.compile(r'\.job slurm \\\n +(.+?) "\$SLURM_ARRAY_TASK_ID"', re.DOTALL)


class Program(TypedDict):
    """What an array's jobs run."""

    snapshot: str  # the frozen code's name
    sources: dict[str, Any]
    entry: dict[str, Any]
    cwd: str
    commit: str | None
    private: bool | None  # whether a key may come from something that not everyone may read
    search: str | None  # the name of the search for which the jobs propose further runs
    after: NotRequired[list[Followed]]  # the earlier runs that any run of the search may follow


class ArrayPlan(Program):
    """What plan.json holds. It never changes."""

    launcher: str  # its version
    user: str
    path: str | None  # where its script expects it to be
    options: dict[str, Any]
    needs: dict[str, Any] | None
    derived: dict[str, Any]
    tasks: list[list[str]]  # the ids of each job's runs
    shared: bool  # whether any job may take any of them
    # Set if its runs wait for earlier ones. It is never submitted: new arrays take those runs.
    deferred: bool
    executable: str  # the command's Python
    gpus: str | None  # its share of this machine's, if its run had been deferred
    variables: dict[str, str]  # keyed digests of the command's environment
    hardware: dict[str, str]  # the command's variables for GPUs and threads


@dataclasses.dataclass(frozen=True)
class JobArray:
    path: Path

    @property
    def sweep_dir(self) -> Path:
        return self.path.parents[2]

    def write_plan(self, plan: ArrayPlan) -> None:
        self.path.mkdir(parents=True)
        public: dict[str, Any] = {"format": SWEEP_FORMAT, **plan}
        if plan["private"]:
            whole = {name: public[name] for name in ("format", "options", "derived")}
            write_text(self._private_plan, json.dumps(whole, indent=2) + "\n", private=True)
            for name in ("options", "derived"):
                public[name] = {k: v for k, v in whole[name].items() if k not in _SCRIPT_KEYS}
        write_json(self.path / "plan.json", public)

    @functools.cached_property
    def plan(self) -> ArrayPlan:
        if not (plan := read_versioned(self.path / "plan.json", SWEEP_FORMAT)):
            raise LaunchError(f"{self.path}/plan.json is missing. Repeat the sweep's command.")
        with suppress(PermissionError):
            plan |= read_versioned(self._private_plan, SWEEP_FORMAT)
        return cast(ArrayPlan, plan if "launcher" in plan else self._upgraded(plan))

    def _upgraded(self, plan: dict[str, Any]) -> dict[str, Any]:
        """Fills in what the plans of earlier releases lack."""
        options, path = plan["options"], None
        options["scheduler"] = "slurm" if options["_target_"].endswith("SlurmLauncher") else "local"
        shared = plan.get("search") or (options["scheduler"] == "slurm" and options.get("workers"))
        options.setdefault("warm_start", plan["entry"].get("forks_safely"))
        with suppress(OSError):
            if named := _ARRAY_IN_SCRIPT.search(self.script.read_text()):
                path = shlex.split(named[1])[0]
        lacking: dict[str, Any] = {"derived": {}, "path": path}
        lacking |= dict.fromkeys(("search", "needs", "private"))
        return lacking | plan | {"launcher": "", "shared": bool(shared)}

    @property
    def _private_plan(self) -> Path:
        return self.path / "private-plan.json"

    @functools.cached_property
    def options(self) -> Options:
        # A later release may have added keys. They matter only to its own jobs.
        known = {field.name for field in dataclasses.fields(Options)}
        return Options(**{k: v for k, v in self.plan["options"].items() if k in known})

    @functools.cached_property
    def queue(self) -> RunQueue:
        return RunQueue(self.path, () if self.is_shared else self.plan["tasks"])

    @property
    def tasks(self) -> range:
        return range(len(self.plan["tasks"]))

    @property
    def is_shared(self) -> bool:
        return self.plan["shared"]

    @property
    def program(self) -> Program:
        return cast(Program, {k: v for k, v in self.plan.items() if k in Program.__annotations__})

    @property
    def is_deferred(self) -> bool:
        return self.plan.get("deferred", False)

    @property
    def has_deferred_runs(self) -> bool:
        return self.is_deferred and any(work.is_due for work in self.held_by(0))

    @property
    def search(self) -> str | None:
        return self.plan["search"]

    @property
    def needs(self) -> Needs | None:
        """The requirements of the array's largest run, or None if the app declares none."""
        return Needs(**needs) if (needs := self.plan["needs"]) else None

    @property
    def restarts(self) -> Restarts:
        return Restarts(self.options.max_retries, MAX_KILLS if self.search else 0)

    @property
    def snapshot(self) -> Path:
        return self.path.parents[1] / "code" / self.plan["snapshot"]

    @property
    def cwd(self) -> Path:
        return Path(self.plan["cwd"])

    @property
    def is_private(self) -> bool:
        return bool(self.plan["private"])

    @property
    def has_all_keys(self) -> bool:
        """False for another user if it is private, and in their copy of it."""
        return not self.is_private or os.access(self._private_plan, os.R_OK)

    @property
    def is_of_this_version(self) -> bool:
        """Whether its frozen code has this launcher, and so understands what this one writes."""
        return self.plan["launcher"] == launcher_version()

    @functools.cached_property
    def original(self) -> Path | None:
        """The sweep folder in which the jobs work, if this is a copy or has been moved."""
        path = Path(self.plan["path"] or self.path)
        return None if os.access(path, os.F_OK) and path.samefile(self.path) else path.parents[2]

    def check_restart(self, run: RunFolder, command: str, todays_code: bool) -> None:
        """Raises LaunchError unless this user can start the run again, with that code."""
        if not self.has_all_keys or (run.has_secrets and not os.access(run.secrets_file, os.R_OK)):
            fault = "needs files that only the user who submitted it may read"
            remedy = "Run the sweep's command yourself instead"
        elif todays_code:
            return
        elif not self.is_of_this_version:
            fault, remedy = "was frozen with another version of the launcher", "Add `--code today`"
        elif not self.snapshot.exists():
            fault, remedy = f"has lost its frozen code, {self.snapshot}", "Add `--code today`"
        else:
            return
        raise LaunchError(f"{command}: {run.path} {fault}. {remedy}. Nothing was changed.")

    def ticket(self, task: int) -> str:
        return f"{self.path.name}/{0 if self.is_shared else task}"

    def work(self, task: int, run_id: str) -> "Work":
        return Work(self, task, RunFolder(self.sweep_dir / run_id))

    def held_by(self, task: int) -> list["Work"]:
        return [self.work(task, run_id) for run_id in self.queue.held_by(task)]

    @property
    def script(self) -> Path:
        return self.path / "job.sh"

    def command(self, task: int) -> list[str]:
        """Returns the command of a job whose time limit is that of the options."""
        boot, time_left = str(self.snapshot / BOOT), ""
        python = self.plan.get("executable", sys.executable)
        return [python, boot, JOB_MODULE, str(task), time_left, str(self.path)]

    def log(self, task: int) -> Path:
        return self.path / f"{task}.log"

    def requeue_marker(self, task: int) -> Path:
        """Returns the file that a job creates if it ends with work left, to be started again."""
        return self.path / f"{task}.requeue"

    @property
    def refusal(self) -> Path:
        """The file that says why some jobs are not submitted."""
        return self.path / "refusal.txt"


def awaited(sweep: Path, program: Program, after: Iterable[Followed]) -> list[RunFolder]:
    """Returns the runs that must be done before a run starts which follows those in `after`."""
    earlier = {each["path"]: each for each in (*after, *program.get("after", ()))}
    return [folder_of(each, sweep) for each in earlier.values()]


class Work(NamedTuple):
    """A run in the hands of a job."""

    array: JobArray
    task: int
    run: RunFolder

    @property
    def ticket(self) -> str:
        return self.array.ticket(self.task)

    @property
    def is_due(self) -> bool:
        """Whether the run holds the job's ticket, and is neither cancelled nor ended.

        Tasks other than the first ignore the recorded state, which only the first task keeps.
        """
        record = self.run.record_or_fault()
        is_unfinished = not record.state.is_final or task_rank() > 0
        return record.job == self.ticket and is_unfinished and not self.run.cancel_marker.exists()


@functools.lru_cache(maxsize=4096)
def known_array(sweep: Path, name: str) -> JobArray:
    """Returns a cached JobArray, so that its plan is read only once."""
    if not os.access((path := sweep / ".hucc" / "jobs" / name) / "plan.json", os.R_OK):
        raise FileNotFoundError(path)
    return JobArray(path)
