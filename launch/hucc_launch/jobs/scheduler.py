"""What the launcher needs of a scheduler.

A new one is a subclass of `Scheduler`. `hydra.launcher.scheduler` takes its name, which is in
`_BUILT_IN` or is an entry point of the group `hucc_launch.schedulers`. Each of its jobs must run
the array's `command` in its `cwd`, and append to its `log`.
"""

import abc
import dataclasses
import functools
import math
import os
import pkgutil
import subprocess
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.machine import usable_cpus
from hucc_launch.common.needs import Needs
from hucc_launch.common.text import PROGRAM, counted
from hucc_launch.folders.record import Cause, State
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.slots import Slot, make_slots
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.options import Options, Profile

_BUILT_IN = {"local": "hucc_launch.local:Local", "slurm": "hucc_launch.slurm.scheduler:Slurm"}

Tasks = Mapping[JobArray, Collection[int]]


class SchedulerError(LaunchError):
    pass


class NoAnswerError(SchedulerError):
    """The scheduler is down or busy. The request may still have taken effect."""


class NotInstalledError(SchedulerError):
    """This machine lacks the scheduler's commands."""


class Job(NamedTuple):
    """What a scheduler knows of a job that it has been given."""

    is_live: bool
    name: str | None = None  # by which a user can refer to it
    queued: str = ""  # why it has not started, if it is live and has not
    is_blocked: bool = False  # whether it will never start, unless its request is changed
    details: Any = None  # for the scheduler's own use


class Ending(NamedTuple):
    """What a job's end means for a run that it has not finished."""

    state: State
    error: str | None = None
    cause: Cause | None = None
    note: str = ""
    resubmit: bool = False  # whether the job should be submitted again


class Request(NamedTuple):
    """What a job asks for."""

    options: Options
    needs: Needs | None = None  # None if the app does not declare any
    derived: Mapping[str, Any] = {}  # the keys that `needs` changed, with their earlier values


class Capacity(NamedTuple):
    """The jobs that one request gets at once, the runs that they hold, and each run's share."""

    jobs: int
    runs: int
    cpus: float
    gpus: float


class Scheduler(abc.ABC):
    """Only `submit`, `query` and `cancel` must be written. The defaults suit a batch system."""

    title = "the scheduler"  # in messages
    waits_by_default = False
    has_queue = True  # false if a job starts at once, on the machine that submits it
    poll_s = (1.0, 20.0)  # the shortest and the longest pause between two queries

    @abc.abstractmethod
    def submit(self, sweep: Sweep, tasks: Tasks) -> str | None:
        """Submits these jobs, with the sweep's lock held. Returns why, if some had no room."""

    @abc.abstractmethod
    def query(self, tasks: Tasks) -> dict[JobArray, dict[int, Job]]:
        """Returns those of these jobs that were ever submitted, even by a command that then died.

        Raises SchedulerError if that is not known.
        """

    @abc.abstractmethod
    def cancel(self, jobs: Iterable[Job]) -> None:
        """Ends these jobs, whose runs are all marked as cancelled."""

    def ending(self, array: JobArray, task: int, job: Job, state: State) -> Ending:
        """Explains the end of a job to a run that has recorded this `state`.

        A user may have ended the job. So it is submitted again only if a subclass knows better.
        """
        note = f"interrupted: repeat the command, or use {PROGRAM} retry"
        return Ending(State.PREEMPTED, note=note)

    def submitted(self, array: JobArray) -> dict[str, int]:
        """Returns the id of each submission of the array, with the number of its jobs."""
        return {}

    def log(self, array: JobArray, task: int) -> Path:
        return array.log(task)

    def attached(self, array: JobArray) -> subprocess.Popen[bytes] | None:
        """Returns the job's process, if this command has started it and Ctrl-C should stop it."""
        return None

    # Planning a submission.

    def waits(self, options: Options) -> bool:
        return self.waits_by_default if options.wait is None else options.wait

    def profile(self) -> Profile:
        """Returns the user's settings for this site."""
        return Profile()

    def sizes_memory(self, options: Options) -> bool:
        """Whether `request` depends on the runs' memory, which may be slow to estimate."""
        return False

    def request(self, options: Options, needs: Needs | None) -> Request:
        return Request(options, needs)

    def changed(self, options: Options, changes: Mapping[str, Any]) -> Options:
        """Returns the options with the keys that `retry` was given."""
        return options.changed(changes, "retry")

    def with_workers(self, options: Options, runs: int) -> Options:
        """Returns the options for a search, which would like to have `runs` under way at once."""
        workers = options.workers or math.ceil(runs / options.runs_per_job)
        return dataclasses.replace(options, workers=workers)

    def capacity(self, request: Request, most_runs: int) -> Capacity:
        jobs, each = request.options.jobs_at_once, request.options.runs_per_job
        return Capacity(jobs, jobs * each, (request.options.cpus_per_task or 1) / each, 0)

    def packs(self, options: Options, run_ids: list[str]) -> list[list[str]]:
        """Returns each job's runs. Workers get an even split, and then share them."""
        size = options.runs_per_job
        if options.workers:
            jobs = min(options.jobs_at_once, math.ceil(len(run_ids) / size))
            return [run_ids[first::jobs] for first in range(jobs)]
        return [run_ids[first : first + size] for first in range(0, len(run_ids), size)]

    def max_array_size(self, options: Options) -> int | None:
        """Raises SchedulerError if no job can be submitted from here."""
        return None

    def describe(self, options: Options) -> str:
        return f"{counted(options.runs_per_job, 'run')}, {options.timeout_min:g} min"

    def remarks(self, request: Request) -> list[str]:
        """Returns the warnings and notes that a submission should print."""
        return []

    def script(self, options: Options, array: Path, snapshot: Path, cwd: str, search: bool) -> str:
        """Returns the batch script, if it uses one. That is saved as the array's `script`."""
        return ""

    # Inside a job.

    def start_job(
        self, arrays: Sequence[JobArray], runs: int, time_left: str
    ) -> tuple[list[Slot], float]:
        """Returns a slot for each run that can execute at once, and the job's deadline.

        With an infinite deadline, the job is never requeued, and each run has its own time limit.
        """
        options = arrays[0].options
        at_once = min(runs, options.runs_per_job)
        slots = make_slots(at_once, usable_cpus(), arrays[0].needs, options.tasks_per_node)
        return slots, time.monotonic() + 60 * options.timeout_min

    def node(self) -> str:
        """Returns this machine's name, as the launcher key `exclude` takes it."""
        return os.uname().nodename

    def start_run(self, array: JobArray, task: int, number: int) -> str:
        """Called in a run's process. Returns `hydra.job.id`, which must differ between runs."""
        return str(number)


def scheduler_of(options: Options) -> Scheduler:
    return scheduler_named(options.scheduler)


def preload_scheduler(options: Options) -> None:
    """Imports it if it is a built-in one. Another's import need not be safe to fork."""
    if options.scheduler in _BUILT_IN:
        pkgutil.resolve_name(_BUILT_IN[options.scheduler])


@functools.cache
def scheduler_named(name: str) -> Scheduler:
    """A sweep's folder may name any scheduler, so only installed ones are ever imported."""
    if name in _BUILT_IN:
        return cast(Scheduler, pkgutil.resolve_name(_BUILT_IN[name])())
    from importlib.metadata import entry_points

    if name in (installed := entry_points(group="hucc_launch.schedulers")).names:
        return cast(Scheduler, installed[name].load()())
    choices = suggest(name, [*_BUILT_IN, *installed.names])
    raise NotInstalledError(f"hydra.launcher.scheduler: {name} is not installed. {choices}")


def by_scheduler(tasks: Tasks) -> Mapping[str, Tasks]:
    groups: dict[str, dict[JobArray, Collection[int]]] = {}
    for array in sorted(tasks, key=lambda each: each.path):
        groups.setdefault(array.options.scheduler, {})[array] = tasks[array]
    return groups
