"""This machine as a scheduler. One process works through all the runs of a submission.

Like a cluster's job, it keeps running if the command that started it is killed.
"""

import dataclasses
import itertools
import math
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from hucc_launch.common.files import is_locked, locked
from hucc_launch.common.machine import usable_cpus, usable_memory
from hucc_launch.common.needs import Needs
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Capacity, Job, Request, Scheduler, Tasks
from hucc_launch.jobs.slots import VISIBLE_GPUS, Slot, make_slots, with_gpus
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.options import Options

_ALIVE = "alive"  # a file in each array's folder, which is locked for as long as its job runs


class Local(Scheduler):
    waits_by_default = True
    has_queue = False
    poll_s = (0.1, 0.1)

    def __init__(self) -> None:
        self._processes: dict[JobArray, subprocess.Popen[bytes]] = {}

    def submit(self, sweep: Sweep, tasks: Tasks) -> None:
        together: dict[object, list[JobArray]] = {}
        for array in tasks:
            key = array if array.is_shared else (array.snapshot, array.cwd)
            together.setdefault(key, []).append(array)
        for arrays in together.values():
            self._processes |= dict.fromkeys(arrays, _start(arrays))

    def query(self, tasks: Tasks) -> dict[JobArray, dict[int, Job]]:
        # Without file locks, only the command that has started a job knows that it is alive.
        jobs = {a: Job(bool(self.attached(a)) or is_locked(a.path / _ALIVE)) for a in tasks}
        return {array: dict.fromkeys(tasks[array], job) for array, job in jobs.items()}

    def cancel(self, jobs: Iterable[Job]) -> None:
        """Does nothing, because a job ends once it has seen that its runs are cancelled."""

    def log(self, array: JobArray, task: int) -> Path:
        return array.log(0)

    def attached(self, array: JobArray) -> subprocess.Popen[bytes] | None:
        process = self._processes.get(array)
        return process if process and process.poll() is None else None

    def sizes_memory(self, options: Options) -> bool:
        return _is_automatic(options)

    def request(self, options: Options, needs: Needs | None) -> Request:
        if not options.workers:
            return Request(options, needs)
        # The one job does the work of them all.
        runs = options.jobs_at_once * options.runs_per_job
        given = {"workers": options.workers, "max_parallel": options.max_parallel}
        return Request(dataclasses.replace(options, workers=None, max_parallel=runs), needs, given)

    def with_workers(self, options: Options, runs: int) -> Options:
        return options

    def capacity(self, request: Request, most_runs: int) -> Capacity:
        options, needs, _ = request
        runs = len(local_slots(most_runs, options, needs))
        cpus = (options.cpus_per_task or 0) / options.runs_per_job or usable_cpus() / runs
        return Capacity(1, runs, cpus, needs.gpus_per_task if needs else 0)

    def packs(self, options: Options, run_ids: list[str]) -> list[list[str]]:
        return [run_ids]

    def describe(self, options: Options) -> str:
        return f"runs on this machine, with {options.timeout_min:g} min for each"

    def start_job(
        self, arrays: Sequence[JobArray], runs: int, time_left: str
    ) -> tuple[list[Slot], float]:
        options = max((array.options for array in arrays), key=lambda each: each.cpus_per_task or 0)
        return local_slots(runs, options, Needs.largest(array.needs for array in arrays)), math.inf

    def start_run(self, array: JobArray, task: int, number: int) -> str:
        # With these, `submitit.JobEnvironment` works as under submitit's local executor.
        own = {"JOB_ID": str(number), "NTASKS": "1", "JOB_NUM_NODES": "1"}
        own |= dict.fromkeys(("NODEID", "GLOBALID", "LOCALID"), "0")
        os.environ |= {f"SUBMITIT_LOCAL_{name}": value for name, value in own.items()}
        os.environ["SUBMITIT_EXECUTOR"] = "local"
        return str(number)


def _start(arrays: Sequence[JobArray]) -> subprocess.Popen[bytes]:
    first, paths = arrays[0], [array.path for array in arrays]
    with ExitStack() as stack:
        log = stack.enter_context(first.log(0).open("ab"))
        locks = [stack.enter_context(locked(p / _ALIVE, wait_s=5, hands_over=True)) for p in paths]
        return subprocess.Popen(
            [*first.command(0), *paths[1:]],
            cwd=first.cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=locks,
            env={name: value for name, value in os.environ.items() if name != "HUCC_TASK_RANK"},
            start_new_session=True,
        )


def _is_automatic(options: Options) -> bool:
    """Whether the machine's size decides how many runs execute at once."""
    return options.max_parallel is None and options.workers is None


def local_slots(runs: int, options: Options, needs: Needs | None) -> list[Slot]:
    """Returns as many slots as this machine has room for, each sized for the largest run."""
    jobs, cpus = options.jobs_at_once, usable_cpus()
    is_automatic = _is_automatic(options)
    if is_automatic:
        jobs = min(jobs, max(1, cpus // (options.cpus_per_task or 1)))
    runs = min(runs, jobs * options.runs_per_job)
    if is_automatic and needs and needs.memory:
        runs = min(runs, max(1, usable_memory().size // needs.memory))
    budget = options.cpus_per_task and options.cpus_per_task * runs // options.runs_per_job
    slots = make_local_slots(runs, budget or cpus, needs)
    if is_automatic and (not needs or needs.unknown_memory or not needs.memory):
        # The number of runs was chosen without regard to memory, so do not divide the memory by it.
        slots = [slot | {"HUCC_MEMORY_SHARES": "1"} for slot in slots]
    return slots


def make_local_slots(runs: int, cpus: int, needs: Needs | None) -> list[Slot]:
    """Like `make_slots`, but divides all of the machine's GPUs if CUDA_VISIBLE_DEVICES is unset."""
    slots = make_slots(runs, cpus, needs)
    # On the user's own machine, cuda:1 means that physical GPU, so GPUs must not be renumbered.
    if VISIBLE_GPUS in os.environ or runs < 2 or (needs and needs.numbered_gpus):
        return slots
    gpus = _machine_gpus()
    if needs or not gpus:
        return with_gpus(slots, gpus, needs or Needs())
    # An app that declares no needs may use several GPUs, so each run sees all, in rotated order.
    orders = [",".join(gpus[first:] + gpus[:first]) for first in range(len(gpus))]
    return [slot | {VISIBLE_GPUS: order} for slot, order in zip(slots, itertools.cycle(orders))]


def _machine_gpus() -> list[str]:
    """Returns the machine's GPUs for CUDA_VISIBLE_DEVICES: indices, or UUIDs for MIG instances."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    whole = re.findall(r"^GPU \d+:", listing.stdout, re.MULTILINE)
    return re.findall(r"UUID: (MIG-[^)]+)", listing.stdout) or [str(i) for i in range(len(whole))]
