"""Works out why a SLURM job has ended, from its last state and its log."""

import contextlib
import os
import re

from hucc_launch.common.errors import last_line
from hucc_launch.common.files import lines_from_end
from hucc_launch.common.secrets import Secrets
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.record import Cause, State
from hucc_launch.jobs.array import JOB_MODULE, JobArray
from hucc_launch.jobs.scheduler import Ending, Job
from hucc_launch.jobs.status import NOTHING_LEFT
from hucc_launch.slurm.script import NOT_REQUEUED
from hucc_launch.slurm.setup import SETUP_FAILED

_LOG_BYTES = 4096
_SUPERVISOR_KILLED = "hucc: the job's step ended with code 137"
_STEP_SUCCEEDED = "hucc: the job's step ended with code 0"
_ARGUMENTS_LOST = (
    "the launcher key `python` drops its arguments. A shell passes them on like this: "
    """bash -c '... && exec python "$@"' bash"""
)
_FAILURES = {
    "OUT_OF_MEMORY": (
        "out of memory: SLURM ended the job. Retry with a larger mem_gb.",
        Cause.CONFIG,
    ),
    "TIMEOUT": ("time limit: the job ended before the run had saved", Cause.CONFIG),
    "NODE_FAIL": ("its node was lost, and SLURM did not requeue it", Cause.CLUSTER),
    "BOOT_FAIL": ("its node failed to boot", Cause.CLUSTER),
    "DEADLINE": ("the job's deadline passed", Cause.CLUSTER),
}
_NOT_REQUEUED = Ending(
    State.PREEMPTED, note=f"not requeued ({PROGRAM} wait submits it again)", resubmit=True
)
# Patterns in a job's log, used when SLURM has forgotten the job or reports the wrong cause.
_LOG_PATTERNS = {
    "OUT_OF_MEMORY": r"oom[-_]kill|exceeded (job |step )?memory limit",
    "NODE_FAIL": "DUE TO NODE FAILURE",
    "TIMEOUT": "DUE TO TIME LIMIT",
    "PREEMPTED": "DUE TO PREEMPTION",
    # From 25.05 on, SLURM names the signal with which scancel ended the job.
    "CANCELLED": r"JOB \d+ ON \S+ CANCELLED AT \S+ (DUE TO SIGNAL [^*]*)?\*\*\*",
}
_TELLING = re.compile("|".join([*_LOG_PATTERNS.values(), NOT_REQUEUED]), re.IGNORECASE)


def _last_start(array: JobArray, task: int) -> str:
    """Returns the end of a job's log, and the earlier lines that say why the job ended.

    The log grows over requeues, and only the last start counts.
    """
    kept: list[str] = []
    room, found = _LOG_BYTES, set()
    with contextlib.suppress(FileNotFoundError, PermissionError), array.log(task).open("rb") as log:
        for line in (each.decode(errors="replace") for each in lines_from_end(log)):
            _, start, line = line.rpartition("hucc: starting")
            if room > 0:
                kept.append(line[-_LOG_BYTES:])
                room -= len(line) + 1
            elif (sign := _TELLING.search(line)) and sign[0] not in found:
                kept.append(sign[0])
                found.add(sign[0])
            if start:
                break
    return "\n".join(reversed(kept))


def read_ending(array: JobArray, task: int, job: Job, state: State) -> Ending:
    """Returns what a job's end means for a run whose recorded state is `state`."""
    text = _last_start(array, task)
    if failed := SETUP_FAILED.search(text):
        last = _last_words(array, text[: failed.start()].partition("\n")[2])
        error = f"the job did not start: {failed[1]}{f': {last}' if last else ''}"
        return Ending(State.FAILED, error, Cause.CLUSTER)
    saved = state is State.PREEMPTED
    saved = saved or (state is State.PENDING and array.requeue_marker(task).exists())
    signs = [name for name, sign in _LOG_PATTERNS.items() if re.search(sign, text, re.IGNORECASE)]
    # A job has no details once SLURM has forgotten it.
    ending = job.details.state if job.details else next(iter(signs), None)
    if "OUT_OF_MEMORY" in signs and not saved:
        ending = "OUT_OF_MEMORY"
    if ending == "CANCELLED":
        return Ending(State.CANCELLED)
    if ending == "PREEMPTED" or (saved and (ending or NOT_REQUEUED in text)):
        return _NOT_REQUEUED
    if ending == "NODE_FAIL" and array.restarts.kills:
        return _NOT_REQUEUED
    if ending in _FAILURES:
        error, cause = _FAILURES[ending]
        # A run that had yet to start has used neither the memory nor the time.
        return Ending(State.FAILED, error, Cause.CLUSTER if state is State.PENDING else cause)
    is_killed = state is State.RUNNING or _SUPERVISOR_KILLED in text
    if is_killed and array.restarts.kills:
        return _NOT_REQUEUED
    if is_killed:
        error = "killed, together with its job's supervisor"
    elif os.access(array.log(task), os.F_OK) and not os.access(array.log(task), os.R_OK):
        error = "its job has ended, and only its owner may read the job's log"
    elif saved or not (ending or text):  # the job was removed while it was queued
        return Ending(State.CANCELLED)
    elif not text:
        error = "the job left no log: its node cannot see the sweep's folder"
    elif _has_lost_arguments(array, text):
        error = f"the job did not start: {_ARGUMENTS_LOST}"
    else:
        error = f"the job did not start: {_last_words(array, text)}"
    return Ending(State.FAILED, error, Cause.CLUSTER)


def _has_lost_arguments(array: JobArray, log: str) -> bool:
    """With no argument Python does nothing, and without its first it takes the next for a file."""
    did_nothing = _STEP_SUCCEEDED in log and NOTHING_LEFT not in log
    return bool(array.options.python) and (did_nothing or f"/{JOB_MODULE}'" in log)


def _last_words(array: JobArray, log: str) -> str:
    said = [x for x in log.splitlines() if not x.startswith(("hucc: ", "srun: error: "))]
    last = last_line("\n".join(said or [log]).encode())
    last = re.sub(r"^\S*slurm_script: line \d+: ", "", last)  # SLURM's copy, named by its job
    return _without_setup(last, "\n".join(array.options.setup or ())) if array.is_private else last


def _without_setup(message: str, setup: str) -> str:
    """A shell may quote the line at which it fails, or a variable that an earlier line has set."""
    for line in filter(None, map(str.strip, setup.splitlines())):
        message = message.replace(line, "a line of `setup`")
    assigned = re.findall(r"""\b([A-Z_][A-Z0-9_]*)=["']?([^\s"';]+)""", setup)
    return Secrets(variables=dict(assigned)).redacted(message)
