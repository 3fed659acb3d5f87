"""Works out why a SLURM job has ended, from its last state and its log."""

import contextlib
import os
import re
from typing import NamedTuple

from hucc_launch.common.errors import last_line
from hucc_launch.common.files import lines_from_end
from hucc_launch.common.secrets import Secrets
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.sweep_folder import JobArray
from hucc_launch.slurm.commands import Job
from hucc_launch.slurm.script import NOT_REQUEUED

_LOG_BYTES = 4096
_OUT_OF_MEMORY = "out of memory: SLURM ended the job. Retry with a larger mem_gb."
_CAUSES = {
    "OUT_OF_MEMORY": _OUT_OF_MEMORY,
    "NODE_FAIL": "its node was lost, and SLURM did not requeue it",
    "BOOT_FAIL": "its node failed to boot",
    "TIMEOUT": "time limit: the job ended before the run had saved",
    "DEADLINE": "the job's deadline passed",
}
# Patterns in a job's log, used when SLURM has forgotten the job or reports the wrong cause.
_LOG_PATTERNS = {
    "OUT_OF_MEMORY": r"oom[-_]kill|exceeded (job |step )?memory limit",
    "NODE_FAIL": "DUE TO NODE FAILURE",
    "TIMEOUT": "DUE TO TIME LIMIT",
    # From 25.05 on, SLURM names the signal with which scancel ended the job.
    "CANCELLED": r"JOB \d+ ON \S+ CANCELLED AT \S+ (DUE TO SIGNAL [^*]*)?\*\*\*",
}
_TELLING = re.compile("|".join([*_LOG_PATTERNS.values(), NOT_REQUEUED]), re.IGNORECASE)


class Ending(NamedTuple):
    """The state in which an ended job leaves an unfinished run."""

    state: str
    error: str | None = None
    note: str = ""

    @staticmethod
    def not_requeued() -> "Ending":
        return Ending("preempted", note=f"not requeued ({PROGRAM} wait submits it again)")


def last_start(array: JobArray, task: int) -> str:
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


def read_ending(array: JobArray, task: int, job: Job | None, state: str) -> Ending:
    """Returns what a job's end means for a run whose recorded state is `state`."""
    text, saved = last_start(array, task), state == "preempted"
    signs = [
        name for name, pattern in _LOG_PATTERNS.items() if re.search(pattern, text, re.IGNORECASE)
    ]
    ending = job.state if job else next(iter(signs), None)
    ending = "OUT_OF_MEMORY" if "OUT_OF_MEMORY" in signs and not saved else ending
    if ending == "CANCELLED":
        return Ending("cancelled")
    if ending == "PREEMPTED" or (saved and (ending or NOT_REQUEUED in text)):
        return Ending.not_requeued()
    if ending in _CAUSES:
        return Ending("failed", _CAUSES[ending])
    if state == "running" and array.search:  # its config is not to blame
        return Ending.not_requeued()
    if state == "running":
        return Ending("failed", "killed, together with its job's supervisor")
    if os.access(array.log(task), os.F_OK) and not os.access(array.log(task), os.R_OK):
        return Ending("failed", "its job has ended, and only its owner may read the job's log")
    if saved or not (ending or text):  # the job was removed while it was queued
        return Ending("cancelled")
    if not text:
        return Ending("failed", "the job left no log: its node cannot see the sweep's folder")
    said = [line for line in text.splitlines() if not line.startswith(("hucc: ", "srun: error: "))]
    cause = last_line("\n".join(said or [text]).encode())
    if array.is_private:
        cause = _without_setup(cause, "\n".join(array.options.setup or ()))
    return Ending("failed", f"the job did not start: {cause}")


def _without_setup(message: str, setup: str) -> str:
    """A shell may quote the line at which it fails, or a variable that an earlier line has set."""
    for line in filter(None, map(str.strip, setup.splitlines())):
        message = message.replace(line, "a line of `setup`")
    assigned = re.findall(r"""\b([A-Z_][A-Z0-9_]*)=["']?([^\s"';]+)""", setup)
    return Secrets(variables=dict(assigned)).redacted(message)
