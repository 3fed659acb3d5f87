"""Runs commands one after another, within a shared time budget."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_KILL_WAIT_S = 2.0


@dataclass(frozen=True)
class Outcome:
    """How a command ended.

    Attributes:
        failure: A sentence that says why the command failed, or None if it succeeded.
        output: What the command wrote to stdout and stderr.
        seconds: How long the command ran.
    """

    failure: str | None
    output: str
    seconds: float

    @property
    def last_line(self) -> str:
        return _last_line(self.output)


def time_limit(left_s: float, later_steps: int, reserve_s: float, most_s: float) -> float:
    """Returns the seconds that a step may take, so that a step that hangs leaves time for others.

    Args:
        left_s: What remains of the budget.
        later_steps: How many steps follow this one.
        reserve_s: The time to keep for each later step. If too little is left for that, the steps
            get equal shares.
        most_s: This step's own limit.
    """
    share_s = max(left_s - later_steps * reserve_s, left_s / (later_steps + 1))
    return max(0.0, min(most_s, share_s))


def run_command(
    command: Sequence[str | Path], limit_s: float, log: Path, cwd: Path, env: Mapping[str, str]
) -> Outcome:
    """Runs a command, and kills its process group when it ends or exceeds `limit_s`.

    Args:
        command: The program and its arguments.
        limit_s: The time limit.
        log: The file to which the command line and its output are appended.
        cwd: The command's working directory.
        env: The command's environment variables.
    """
    start = time.monotonic()
    with log.open("a+b", buffering=0) as file:
        file.write(f"\n$ {shlex.join(map(str, command))}\n".encode())
        offset = file.tell()
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome(f"The command could not start: {error}", "", 0.0)
        try:
            code = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            # A process that is stuck in the GPU's driver may not end even when it is killed.
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(_KILL_WAIT_S)
        file.seek(offset)
        output = file.read().decode(errors="replace")
    failure = None
    if code is None:
        failure = f"The step exceeded its time limit of {limit_s:.0f} s."
    elif code < 0:
        failure = f"The step was killed by signal {-code} ({signal.strsignal(-code)})."
    elif code:
        failure = _last_line(output) or f"The step exited with code {code}."
    return Outcome(failure, output, time.monotonic() - start)


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
