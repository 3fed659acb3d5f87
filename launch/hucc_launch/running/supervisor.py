"""Starts each run of a job in its own process and forwards stop signals to it.

The supervisor also records the outcomes that a run cannot record itself, such as being killed.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hucc_launch.common.errors import LaunchError, explaining_disk_errors, last_line
from hucc_launch.common.files import LockedError, read_tail, write_text
from hucc_launch.common.machine import out_of_memory_kills
from hucc_launch.common.signals import STOP_SIGNALS, StopRequest
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder, failure
from hucc_launch.folders.sweep_folder import JobArray, is_due, task_rank

_POLL_S = 0.1
# Signals are resent this often, because an app may not have installed its handler yet.
_RESEND_S = 1.0
# The time between TERM and KILL, which matches SLURM's default.
_KILL_AFTER_S = 30.0


class Work(NamedTuple):
    array: JobArray
    task: int
    run: RunFolder

    @property
    def ticket(self) -> str:
        return self.array.ticket(self.task)


@dataclass
class _Child:
    work: Work
    process: subprocess.Popen[bytes]
    deadline: float
    memory_kills: int
    attempts: int  # the number of attempts before this one
    signalled: float = -math.inf
    terminated: float = math.inf


@contextlib.contextmanager
def _logging_disk_errors(run: RunFolder) -> Iterator[None]:
    """Logs a run's disk error, so that its full or deleted folder does not end the other runs."""
    try:
        with explaining_disk_errors(run.path):
            yield
    except LaunchError as error:
        with contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), f"{run.path.name}: {error}\n".encode())


class Supervisor:
    """Runs a queue of runs, at most one in each slot at a time.

    Each of `slots` holds extra environment variables for its run. Without a `deadline` for the
    whole job, each run has its own time limit, after which the supervisor restarts it.
    """

    def __init__(
        self, work: Sequence[Work], slots: Sequence[Mapping[str, str]], deadline: float = math.inf
    ) -> None:
        self._queue, self._slots, self._deadline = deque(work), slots, deadline
        self._children: dict[int, _Child] = {}
        self._stop = StopRequest()

    @property
    def stopped(self) -> bool:
        return bool(self._stop)

    def run(self) -> None:
        with self._stop:
            try:
                while self._start_more():
                    time.sleep(_POLL_S)
                    for slot, child in list(self._children.items()):
                        with _logging_disk_errors(child.work.run):
                            if child.process.poll() is None:
                                self._signal(child)
                            else:
                                self._handle_exit(self._children.pop(slot))
            finally:
                for child in self._children.values():
                    child.process.terminate()
                for child in self._children.values():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.process.wait(_KILL_AFTER_S)
                    child.process.kill()

    def _start_more(self) -> bool:
        """Starts queued runs in the free slots. Returns whether any run is running."""
        free = [slot for slot in range(len(self._slots)) if slot not in self._children]
        while free and self._queue and not self._stop:
            work = self._queue.popleft()
            in_time = time.monotonic() < self._deadline - work.array.options.warning_s
            with _logging_disk_errors(work.run):
                if in_time and is_due(work.run, work.ticket):
                    self._children[free[0]] = self._start(work, self._slots[free[0]])
                    del free[0]
        return bool(self._children)

    def _start(self, work: Work, environment: Mapping[str, str]) -> _Child:
        array, task, run = work
        deadline = self._deadline
        if deadline == math.inf:
            deadline = time.monotonic() + 60 * array.options.timeout_min
        attempts, memory_kills = run.record()["attempts"], out_of_memory_kills()
        module = "hucc_launch.running.attempt"
        with run.output.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, array.path, str(task), run.path],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
                process_group=0,
            )
        return _Child(work, process, deadline, memory_kills, attempts)

    def _signal(self, child: _Child) -> None:
        now = time.monotonic()
        is_urgent = self._stop.signal in (signal.SIGTERM, signal.SIGINT)
        if now - child.signalled < _RESEND_S and not (is_urgent and child.terminated == math.inf):
            return
        child.signalled = now
        # The scheduler's grace time can be long, so after its TERM, the kill is also left to it.
        run = child.work.run
        overdue = now > child.deadline or run.cancel_marker.exists() or run.task_failure.exists()
        overdue = overdue or (task_rank() > 0 and run.record_or_fault()["state"] == "failed")
        may_kill = overdue or self._deadline == math.inf
        if may_kill and now - child.terminated > _KILL_AFTER_S:
            child.process.kill()
        elif is_urgent or overdue:
            child.terminated = min(child.terminated, now)
            child.process.terminate()
        elif self._stop or now > child.deadline - child.work.array.options.warning_s:
            child.process.send_signal(signal.SIGUSR2)

    def _handle_exit(self, child: _Child) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.process.pid, signal.SIGKILL)  # any processes that the run left behind
        run = child.work.run
        if task_rank() > 0:
            self._report_to_first_task(child)
            return
        (run.path / "run.json").stat()  # raises for a deleted folder, which locking would recreate
        with contextlib.suppress(LockedError), run.owned(wait_s=5):
            record = run.record()
            if record["job"] != child.work.ticket or record["state"] in ("done", "pruned"):
                return
            if (
                record["state"] == "preempted"
                and record.get("yielded")
                and child.process.returncode == 0
            ):
                if self._deadline == math.inf:  # on SLURM, the whole job is requeued instead
                    self._queue.append(child.work)
                return
            record |= self._ending(child, record)
            record |= self._next_step(child, record)
            run.update(**record)
            print(f"{run.path.name}: {record['state']} {record['error'] or ''}", flush=True)
            if record["state"] not in FINAL_STATES:
                self._queue.appendleft(child.work)

    def _report_to_first_task(self, child: _Child) -> None:
        run, code = child.work.run, child.process.returncode
        note = run.task_error(task_rank())
        error = last_line(note.read_bytes()) if note.exists() else f"see {run.output.name}"
        note.unlink(missing_ok=True)
        if code == 0 or -code in STOP_SIGNALS or child.terminated < math.inf:
            return
        cause = f"task {task_rank()} ended with code {code}: {error}"
        write_text(run.task_failure, cause)
        with contextlib.suppress(LockedError), run.owned(2 * _KILL_AFTER_S):
            run.update(**failure(cause))

    def _ending(self, child: _Child, record: dict[str, Any]) -> dict[str, Any]:
        """Returns the record fields for an outcome that the run could not record itself."""
        run, code = child.work.run, child.process.returncode
        if run.cancel_marker.exists():
            return {"state": "cancelled", "error": None}
        if run.task_failure.exists():
            return failure(run.task_failure.read_text())
        began = record["attempts"] > child.attempts
        if record["state"] == "failed" or (began and record["error"]):
            return {"state": "failed"}
        if began and record["state"] == "preempted":
            return {}
        if time.monotonic() > child.deadline:
            minutes = child.work.array.options.timeout_min
            return failure(
                f"time limit: it neither finished nor saved in {minutes:g} min. "
                "Retry with a larger timeout_min, or poll hucc_launch.should_stop()."
            )
        if code == -signal.SIGKILL and out_of_memory_kills() > child.memory_kills:
            return failure("out of memory: killed by the kernel. Retry with a larger mem_gb.")
        if -code in STOP_SIGNALS or (code == -signal.SIGKILL and child.terminated < math.inf):
            return {"state": "preempted"}
        if code < 0:
            name = signal.Signals(-code).name if -code < 32 else f"signal {-code}"
            return failure(f"killed by {name}")
        return failure(f"exited with code {code}: {last_line(read_tail(run.output, 2048))}")

    def _next_step(self, child: _Child, record: dict[str, Any]) -> dict[str, Any]:
        """Returns the record fields that count a retry or a timeout.

        Preemption counts as neither.
        """
        options = child.work.array.options
        if record["state"] == "failed" and record["retries"] < options.max_retries:
            return {"state": "pending", "retries": record["retries"] + 1}
        if record["state"] != "preempted" or self._stop.signal in (signal.SIGTERM, signal.SIGINT):
            return {}
        if record["timeouts"] >= options.max_num_timeout:
            count = record["timeouts"] + 1
            return failure(f"time limit: reached {count} times, and max_num_timeout is {count - 1}")
        return {"timeouts": record["timeouts"] + 1}
