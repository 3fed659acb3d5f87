"""The local scheduler: one process that works through a submission's arrays.

Like a cluster job, it keeps running if the process that submitted it is killed.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from hucc_launch.common.files import locked
from hucc_launch.folders.snapshot import BOOT
from hucc_launch.folders.sweep_folder import JobArray


def start(arrays: Sequence[JobArray]) -> subprocess.Popen[bytes]:
    """Starts the scheduler for these arrays, which must share a snapshot and a working folder."""
    first = arrays[0]
    command = [sys.executable, str(first.snapshot / BOOT), "hucc_launch.running.job", "local"]
    with ExitStack() as stack:
        log = stack.enter_context(first.log(0).open("ab"))
        return subprocess.Popen(
            [*command, *(array.path for array in arrays)],
            cwd=first.plan["cwd"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[
                stack.enter_context(locked(array.alive, wait_s=5, hands_over=True))
                for array in arrays
            ],
            env={name: value for name, value in os.environ.items() if name != "HUCC_TASK_RANK"},
            start_new_session=True,
        )


def stop(process: subprocess.Popen[bytes]) -> None:
    """Stops the scheduler, and returns once its runs have saved."""
    process.send_signal(signal.SIGTERM)
    process.wait()
