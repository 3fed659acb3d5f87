"""Starts the runs of later sweeps whose earlier runs are done: `waker ARRAY`.

A job calls it whenever one of its runs has ended. It decides from the files, under the later
sweep's lock, so it may die or be repeated at any time.
"""

import getpass
import os
import sys
from pathlib import Path

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.signals import StopRequest
from hucc_launch.common.text import PROGRAM
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.followers import followers
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.jobs.status import survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.submitting.submission import submit_missing


def wake_followers(own: JobArray) -> None:
    for sweep in map(Sweep, followers(own.sweep_dir)):
        try:
            with sweep.submitting(changes_runs=False):
                if not any(a.has_deferred_runs or a.refusal.exists() for a in sweep.arrays()):
                    continue  # no run lacks a job, so the scheduler need not be asked
                found = survey(sweep.runs())
                found.ready = {a: runs for a, runs in found.ready.items() if _may_start(own, a)}
                found.to_submit = {a: t for a, t in found.to_submit.items() if _may_start(own, a)}
                if refusal := submit_missing(sweep, found):
                    raise LaunchError(refusal)
        except (LaunchError, OSError) as error:
            print(
                f"hucc: `{PROGRAM} wait` must start the runs of {sweep.path}: {error}", flush=True
            )


def _may_start(own: JobArray, later: JobArray) -> bool:
    """Another user's runs are theirs to start, and a local run must not land on a compute node."""
    is_misplaced = scheduler_of(own.options).has_queue and not scheduler_of(later.options).has_queue
    return later.plan["user"] == getpass.getuser() and not is_misplaced


def main() -> None:
    array = JobArray(Path(sys.argv[1]))
    # The later jobs have their own frozen code and their own GPUs.
    paths = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [path for path in paths if path and Path(path) != array.snapshot]:
        os.environ["PYTHONPATH"] = os.pathsep.join(kept)
    for name in ("HUCC_TREE", "HUCC_TASK_RANK"):
        os.environ.pop(name, None)
    if scheduler_of(array.options).has_queue:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    with StopRequest():  # a job that is told to stop has time for this
        wake_followers(array)


if __name__ == "__main__":
    main()
