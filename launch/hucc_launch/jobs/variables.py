"""Compares the environment variables of two commands, without keeping their values.

A job inherits the variables of whoever submits it, and for a later stage that is the earlier job.
"""

import os
import re
from collections.abc import Iterable, Mapping

from hucc_launch.common.secrets import keyed_digest, user_key
from hucc_launch.jobs.slots import THREAD_VARIABLES, VISIBLE_GPUS

# These only count or name CPUs and GPUs, so a plan may hold their values.
HARDWARE = (*THREAD_VARIABLES, VISIBLE_GPUS, "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# These decide which code runs.
DECISIVE = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LD_PRELOAD")
# These describe a login, a terminal or a job.
_PASSING = re.compile(
    r"_|(OLD)?PWD|SHLVL|DISPLAY|STY|WINDOW(ID)?|LINES|COLUMNS|KRB5CCNAME|HUCC_(COMMIT|TASK_RANK)"
    r"|(SLURM|SRUN_|SSH_|TERM|TMUX|XDG_SESSION_|DBUS_).*"
)
_KEY = ""  # no variable has this name, and its digest tells keys apart


def digests() -> dict[str, str]:
    """Returns a keyed digest of each of this process's variables."""
    own = {k: v for k, v in os.environ.items() if not (k in HARDWARE or _PASSING.fullmatch(k))}
    return {k: keyed_digest(user_key(), [k, v]) for k, v in (own | {_KEY: ""}).items()}


def changed_since(saved: Mapping[str, str]) -> set[str] | None:
    """Returns the variables that differ from these digests, or None if those had another key."""
    own = digests()
    return {k for k, _ in own.items() ^ saved.items()} if saved.get(_KEY) == own[_KEY] else None


def set_by(setup: Iterable[str] | None) -> set[str]:
    """Returns the variables that these shell lines assign or unset by name."""
    return set(re.findall(r"\w+(?==)|(?<=unset )\w+", "\n".join(setup or ())))
