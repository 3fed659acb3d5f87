"""Gives the runs that have waited for an earlier stage what their command would have given them."""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hucc_launch.common.text import listed
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Request, scheduler_of
from hucc_launch.jobs.slots import VISIBLE_GPUS
from hucc_launch.jobs.status import survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.jobs.variables import DECISIVE, HARDWARE, changed_since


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


def note_other_variables(deferred: JobArray) -> None:
    """Says so if this process would pass on other search paths than the array's command had."""
    changed = changed_since(deferred.plan.get("variables", {})) or set()
    if names := sorted(changed.intersection(DECISIVE)):
        print(
            f"note: runs of {deferred.sweep_dir} inherit {listed(names)} from this process, and "
            "their command had other values.",
            flush=True,
        )


@contextlib.contextmanager
def hardware_of(deferred: JobArray) -> Iterator[None]:
    """Gives this process the GPUs and threads of the array's command, for a while."""
    before = {name: os.environ.pop(name) for name in HARDWARE if name in os.environ}
    try:
        os.environ |= deferred.plan.get("hardware", {})
        yield
    finally:
        for name in HARDWARE:
            os.environ.pop(name, None)
        os.environ |= before
