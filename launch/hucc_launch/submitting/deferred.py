"""Gives the runs that have waited for an earlier stage what their command would have given them."""

import contextlib
import dataclasses
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hucc_launch.common.files import write_text
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Request, scheduler_of
from hucc_launch.jobs.slots import VISIBLE_GPUS
from hucc_launch.jobs.status import survey
from hucc_launch.jobs.sweep import Sweep

# The variables by which a process reaches SLURM. They differ between machines, or expire.
_OF_THE_MACHINE = ("SLURM_CONF", "SLURM_JWT", "KRB5CCNAME")


class Share(NamedTuple):
    """Runs that start together."""

    request: Request
    run_ids: Sequence[str]
    gpus: str | None = None  # those of this machine that they get, if it divides its GPUs


def shares(sweep: Sweep, deferred: JobArray, run_ids: Sequence[str]) -> list[Share]:
    """Returns the ready runs that may start now. Without a queue, those that find a free slot."""
    options, scheduler = deferred.options, scheduler_of(deferred.options)
    request = Request(options, deferred.needs, deferred.plan["derived"])
    if scheduler.has_queue or deferred.search:
        return [Share(request, run_ids)]
    every = len(deferred.plan["tasks"][0])
    slots, _ = scheduler.start_job([deferred], every, "")
    active = [run.array for run in survey(sweep.runs()).runs if run.live and not run.earlier]
    run_ids = run_ids[: max(0, len(slots) - len(active))]
    cpus = max(1, int(scheduler.capacity(request, every).cpus * options.runs_per_job))
    derived = {"cpus_per_task": options.cpus_per_task, **request.derived}
    request = Request(dataclasses.replace(options, cpus_per_task=cpus), request.needs, derived)
    if len(gpus := Counter(slot.get(VISIBLE_GPUS) for slot in slots)) == 1:
        return [Share(request, run_ids)]
    free = gpus - Counter(array.plan.get("gpus") for array in active if array)
    return [Share(request, [k], own) for k, own in zip(run_ids, free.elements(), strict=False)]


def save_environment(deferred: JobArray) -> None:
    write_text(deferred.environment, json.dumps(dict(os.environ)), private=True)


@contextlib.contextmanager
def environment_of(deferred: JobArray) -> Iterator[None]:
    """Gives this process the variables of the array's command, for a while."""
    before = dict(os.environ)
    try:
        with contextlib.suppress(FileNotFoundError):
            saved = json.loads(deferred.environment.read_bytes())
            os.environ.clear()
            os.environ |= saved | {k: v for k, v in before.items() if k in _OF_THE_MACHINE}
        yield
    finally:
        os.environ.clear()
        os.environ |= before


def forget_environments(sweep: Sweep) -> None:
    """Deletes the variables of the deferred arrays in which no run waits any more."""
    for array in (each for each in sweep.arrays() if each.environment.exists()):
        if not any(work.is_due for work in array.held_by(0)):
            array.environment.unlink()
