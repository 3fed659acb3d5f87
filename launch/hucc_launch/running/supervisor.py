"""Starts each run of a job in its own process and forwards stop signals to it.

The supervisor also records the outcomes that a run cannot record itself, such as being killed.
"""

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hucc_launch.common.errors import LaunchError, explaining_disk_errors, last_line
from hucc_launch.common.files import LockedError, read_tail, write_text
from hucc_launch.common.machine import out_of_memory_kills
from hucc_launch.common.signals import STOP_SIGNALS, URGENT_SIGNALS, StopRequest
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder, failure
from hucc_launch.folders.sweep_folder import MAX_KILLS, is_due, task_rank
from hucc_launch.running import progress
from hucc_launch.running.backlog import Backlog, Work
from hucc_launch.running.processes import Process, Starter

_POLL_S = 0.1
# Signals are resent this often, because an app may not have installed its handler yet.
_RESEND_S = 1.0
# The time between TERM and KILL, which matches SLURM's default.
_KILL_AFTER_S = 30.0
# SLURM's own warning can come this much earlier than the supervisor's.
_EARLY_WARNING_S = 30.0
_KILLED = "killed by SIGKILL"


@dataclass
class _Child:
    work: Work
    process: Process
    deadline: float
    memory_kills: int
    attempts: int  # the number of attempts before this one
    # Whether a worker started it partway through its job, with only part of the time limit.
    is_late: bool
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
    """Runs a backlog of runs, at most one in each slot at a time.

    Each of `slots` holds extra environment variables for its run. Without a `deadline` for the
    whole job, each run has its own time limit, after which the supervisor restarts it. With `warm`,
    runs are forked from a process that has imported the app.
    """

    def __init__(
        self,
        backlog: Backlog,
        slots: Sequence[Mapping[str, str]],
        warm: bool,
        deadline: float = math.inf,
        warning_s: float = 0,
    ) -> None:
        self._backlog, self._slots, self._deadline = backlog, slots, deadline
        self._last_start = deadline - warning_s
        self._starter, self._warm = Starter(), warm
        self._children: dict[int, _Child] = {}
        self._has_begun = False  # whether the slots have been filled once
        self._stop = StopRequest()

    @property
    def stopped(self) -> bool:
        return bool(self._stop)

    @property
    def _can_start(self) -> bool:
        has_room = len(self._children) < len(self._slots)
        return has_room and not self._stop and time.monotonic() < self._last_start

    def run(self) -> None:
        with self._stop, contextlib.closing(self._starter):
            try:
                while self._start_more():
                    self._starter.wait(_POLL_S, self._backlog.channels if self._can_start else ())
                    for slot, child in list(self._children.items()):
                        with _logging_disk_errors(child.work.run):
                            if child.process.poll() is None:
                                self._signal(child)
                            else:
                                self._backlog.note_exit()
                                self._handle_exit(self._children.pop(slot))
            finally:
                self._end_children()

    def _end_children(self) -> None:
        processes = [child.process for child in self._children.values()]
        for process in processes:
            process.send_signal(signal.SIGTERM)
        until = time.monotonic() + _KILL_AFTER_S
        while time.monotonic() < until and any(each.poll() is None for each in processes):
            self._starter.wait(_POLL_S)
        for process in processes:
            process.send_signal(signal.SIGKILL)

    def _start_more(self) -> bool:
        """Starts due runs in the free slots. Returns whether any run is running or may come."""
        free = [slot for slot in range(len(self._slots)) if slot not in self._children]
        while self._can_start:
            if not (work := self._backlog.take(is_idle=not self._children)):
                break
            with _logging_disk_errors(work.run):
                if is_due(work.run, work.ticket):
                    self._children[free[0]] = self._start(work, self._slots[free[0]])
                    del free[0]
        self._has_begun = True
        return bool(self._children) or (self._can_start and self._backlog.may_grow)

    def _start(self, work: Work, environment: Mapping[str, str]) -> _Child:
        deadline = self._deadline
        if deadline == math.inf:
            deadline = time.monotonic() + 60 * work.array.options.timeout_min
        attempts, memory_kills = work.run.record()["attempts"], out_of_memory_kills()
        warm = self._warm and bool(work.array.options.warm_start)
        process = self._starter.start(*work, environment, warm)
        is_late = self._backlog.is_shared and self._has_begun and self._deadline < math.inf
        return _Child(work, process, deadline, memory_kills, attempts, is_late)

    def _signal(self, child: _Child) -> None:
        now = time.monotonic()
        is_urgent = self._stop.signal in URGENT_SIGNALS
        if now - child.signalled < _RESEND_S and not (is_urgent and child.terminated == math.inf):
            return
        child.signalled = now
        # The scheduler's grace time can be long, so after its TERM, the kill is also left to it.
        run = child.work.run
        overdue = now > child.deadline or run.cancel_marker.exists() or run.task_failure.exists()
        overdue = overdue or (task_rank() > 0 and run.record_or_fault()["state"] == "failed")
        may_kill = overdue or self._deadline == math.inf
        if may_kill and now - child.terminated > _KILL_AFTER_S:
            child.process.send_signal(signal.SIGKILL)
        elif is_urgent or overdue:
            child.terminated = min(child.terminated, now)
            child.process.send_signal(signal.SIGTERM)
        elif self._stop or now > child.deadline - child.work.array.options.warning_s:
            child.process.send_signal(signal.SIGUSR2)

    def _handle_exit(self, child: _Child) -> None:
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
                and child.process.poll() == 0
            ):
                self._backlog.postpone(child.work)
                return
            record |= self._ending(child, record)
            record |= self._next_step(child, record)
            run.update(**record)
            error = run.record().get("error") or ""  # as it was recorded, without secrets
            print(f"{run.path.name}: {record['state']} {error}", flush=True)
            if record["state"] not in FINAL_STATES:
                self._backlog.repeat(child.work)

    def _report_to_first_task(self, child: _Child) -> None:
        run, code = child.work.run, child.process.poll() or 0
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
        run, code = child.work.run, child.process.poll() or 0
        if run.cancel_marker.exists():
            return {"state": "cancelled", "error": None}
        if run.task_failure.exists():
            return failure(run.task_failure.read_text())
        began = record["attempts"] > child.attempts
        if record["state"] == "failed" or (began and record["error"]):
            return {"state": "failed"}
        if began and record["state"] == "preempted":
            return {}
        if time.monotonic() > child.deadline and not child.is_late:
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

        Preemption counts as neither, and nor does a time limit of which the run had only a part.
        """
        options = child.work.array.options
        # A search would take a run that was killed from outside for a bad config.
        is_killed = record["error"] == _KILLED and child.work.array.search
        if is_killed and (kills := record.get("kills", 0)) < MAX_KILLS:
            return {"state": "pending", "kills": kills + 1}
        if record["state"] == "failed" and record["retries"] < options.max_retries:
            return {"state": "pending", "retries": record["retries"] + 1}
        if record["state"] != "preempted" or self._stop.signal in URGENT_SIGNALS:
            return {}
        if child.is_late and (self._stop or time.monotonic() > self._last_start):
            return {}
        if record["timeouts"] >= options.max_num_timeout:
            count = record["timeouts"] + 1
            return failure(f"time limit: reached {count} times, and max_num_timeout is {count - 1}")
        fields = {"timeouts": record["timeouts"] + 1}
        # Someone else may have sent the signal, long before the limit.
        if time.monotonic() > child.deadline - options.warning_s - _EARLY_WARNING_S:
            fields |= progress.after_time_limit(record)
        if fields.get("stalls", 0) >= progress.MAX_STALLS:
            return failure(progress.stall_reason(fields))
        return fields
