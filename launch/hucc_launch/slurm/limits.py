"""Recognizes the SLURM limits that a job can never satisfy, however long it waits."""

import re
import shlex
from pathlib import Path

from hucc_launch.common.text import PROGRAM

# The reasons that squeue gives for such a job, at sites that queue it rather than refuse it.
_LASTING = re.compile(
    r"(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin|Partition(TimeLimit|NodeLimit|Config)|QOSNotAllowed"
    r"|AccountNotAllowed|Invalid(QOS|Account)|DependencyNeverSatisfied|MaxMemPerLimit|BadConstraints"
)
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


def is_lasting(reason: str) -> bool:
    """Whether a job that is pending for this reason stays so until something is changed."""
    return bool(_LASTING.match(reason))


def retry_command(reason: str, sweep: Path) -> str:
    """Returns the `retry` command that changes the key that SLURM objects to."""
    key = next((key for word, key in _KEYS.items() if re.search(word, reason)), "KEY")
    return f"{PROGRAM} retry {shlex.quote(str(sweep))} {key}=VALUE"
