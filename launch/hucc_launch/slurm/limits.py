"""Recognizes the SLURM limits and holds that keep a job queued, however long it waits."""

import re
import shlex
from pathlib import Path

from hucc_launch.common.text import PROGRAM
from hucc_launch.slurm.commands import ArrayId

# The reasons that squeue gives for such a job, at sites that queue it rather than refuse it.
_LASTING = re.compile(
    r"(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin|Partition(TimeLimit|NodeLimit|Config)|QOSNotAllowed"
    r"|AccountNotAllowed|Invalid(QOS|Account)|DependencyNeverSatisfied|MaxMemPerLimit|BadConstraints"
)
# Holds that a job's owner can lift. SLURM sets "launch failed requeued held" and the like itself.
_HELD = re.compile(r"JobHeldUser|JobHoldMaxRequeue|requeued[ _](in[ _])?held")
# Maps patterns in SLURM's reason to the launcher key to change. The first match is used.
_KEYS = {
    r"Wall|TimeLimit|time limit is invalid|Minutes": "timeout_min",
    r"GRES|[Gg]res": "gres",
    r"Mem": "mem_gb",
    r"Cpu|CPU": "cpus_per_task",
    r"(Max|Min)Node|Node count|NodeLimit": "nodes",
    r"[Ii]nvalid ?(QOS|qos)|QOSNotAllowed": "qos",
    r"[Ii]nvalid ?[Aa]ccount|AccountNotAllowed": "account",
    r"BadConstraints|[Ii]nvalid feature": "constraint",
    r"[Ii]nvalid partition": "partition",
}


def remedy(reason: str, array: ArrayId, sweep: Path) -> str | None:
    """Returns what to do about a job that is pending for this reason, or None if waiting helps."""
    if _LASTING.match(reason):
        return f"Cancel it, and change the request with `{retry_command(reason, sweep)}`"
    if reason == "ReservationDeleted":
        return "Cancel it, and repeat the sweep's command without that reservation"
    if reason == "JobHeldAdmin":
        return f"Ask the site's administrators to release job {array}"
    if _HELD.search(reason):
        cluster = f"--clusters={array.cluster} " if array.cluster else ""
        return f"Release it with `scontrol {cluster}release {array.number}`"
    return None


def retry_command(reason: str, sweep: Path) -> str:
    """Returns the `retry` command that changes the key that SLURM objects to."""
    key = next((key for word, key in _KEYS.items() if re.search(word, reason)), "KEY")
    return f"{PROGRAM} retry {shlex.quote(str(sweep))} {key}=VALUE"
