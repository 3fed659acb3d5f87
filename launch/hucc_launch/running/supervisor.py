"""Starts each run of a job in its own process, and passes stop signals on to it."""

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence

from hucc_launch.common.errors import LaunchError, explaining_disk_errors
from hucc_launch.common.machine import out_of_memory_kills
from hucc_launch.common.signals import URGENT_SIGNALS, StopRequest
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import RunFolder, task_rank
from hucc_launch.jobs.array import Work
from hucc_launch.jobs.slots import Slot
from hucc_launch.running.backlog import Backlog
from hucc_launch.running.exits import KILL_AFTER_S, Child, record_exit, report_to_first_task
from hucc_launch.running.processes import Starter, Waker

POLL_S = 0.1
# Signals are resent this often, because an app may not have installed its handler yet.
_RESEND_S = 1.0


class Supervisor:
    """Runs a backlog of runs, at most one in each slot at a time.

    With an infinite `deadline` for the whole job, each run has its own time limit, after which it
    is restarted. With `warm`, runs may be forked from a process that has imported the app.
    """

    def __init__(
        self,
        backlog: Backlog,
        slots: Sequence[Slot],
        deadline: float,
        starter: Starter,
        warm: bool,
        stop: StopRequest,
        waker: Waker,
    ) -> None:
        self._backlog, self._slots, self._deadline = backlog, slots, deadline
        self._starter, self._warm, self._stop, self._waker = starter, warm, stop, waker
        self._last_start = math.inf  # known once a run has started
        self._children: dict[int, Child] = {}  # by slot
        self._has_begun = False  # whether the slots have been filled once

    @property
    def can_start(self) -> bool:
        has_room = len(self._children) < len(self._slots)
        return has_room and not self._stop and time.monotonic() < self._last_start

    def step(self) -> bool:
        """Does what is due, without waiting. Returns whether any run is running or may come."""
        for slot, child in list(self._children.items()):
            with _logging_disk_errors(child.work.run):
                if (code := child.process.poll()) is None:
                    self._signal(child)
                else:
                    try:
                        self._handle_exit(self._children.pop(slot), code)
                    finally:
                        self._backlog.note_exit(child.work)
        while self.can_start and (work := self._backlog.take(is_idle=not self._children)):
            with _logging_disk_errors(work.run):
                if work.is_due:
                    self._start(work)
        self._has_begun = True
        is_busy = self._waker.step() or bool(self._children)
        return is_busy or (self.can_start and self._backlog.expects_more)

    def end_runs(self) -> None:
        """Ends any runs that are left, as they are if `step` has raised."""
        processes = [child.process for child in self._children.values()]
        for process in processes:
            process.send_signal(signal.SIGTERM)
        until = time.monotonic() + KILL_AFTER_S
        while time.monotonic() < until and any(each.poll() is None for each in processes):
            self._starter.wait(POLL_S)
        for process in processes:
            process.send_signal(signal.SIGKILL)

    def _start(self, work: Work) -> None:
        options, deadline = work.array.options, self._deadline
        self._last_start = deadline - options.warning_s
        is_late = self._has_begun and work.array.is_shared and deadline < math.inf
        if deadline == math.inf:
            deadline = time.monotonic() + 60 * options.timeout_min
        slot = next(each for each in range(len(self._slots)) if each not in self._children)
        attempts, memory_kills = work.run.record().attempts, out_of_memory_kills()
        warm = self._warm and bool(options.warm_start)
        process = self._starter.start(*work, self._slots[slot], warm)
        self._children[slot] = Child(work, process, deadline, memory_kills, attempts, is_late)

    def _signal(self, child: Child) -> None:
        now, run = time.monotonic(), child.work.run
        is_urgent = self._stop.signal in URGENT_SIGNALS
        if now - child.signalled < _RESEND_S and not (is_urgent and child.terminated == math.inf):
            return
        child.signalled = now
        overdue = now > child.deadline or run.cancel_marker.exists() or run.task_failure.exists()
        overdue = overdue or (task_rank() > 0 and run.record_or_fault().state is State.FAILED)
        # The scheduler's grace time can be long, so after its TERM, the kill is also left to it.
        may_kill = overdue or self._deadline == math.inf
        if may_kill and now - child.terminated > KILL_AFTER_S:
            child.process.send_signal(signal.SIGKILL)
        elif is_urgent or overdue:
            child.terminated = min(child.terminated, now)
            child.process.send_signal(signal.SIGTERM)
        elif self._stop or now > child.warning_time:
            child.process.send_signal(signal.SIGUSR2)

    def _handle_exit(self, child: Child, code: int) -> None:
        child.ended = time.monotonic()
        if task_rank() > 0:
            report_to_first_task(child, code)
            return
        # Preemption is no timeout, and nor is a time limit of which the run had only a part.
        is_excused = self._stop.signal in URGENT_SIGNALS
        is_excused |= child.is_late and (bool(self._stop) or child.ended > child.warning_time)
        record = record_exit(child, code, is_excused)
        if not record or record.state.is_final:
            self._waker.is_due = True
            return
        if record.yielded:
            self._backlog.postpone(child.work, is_requeued=self._deadline < math.inf)
        else:
            self._backlog.repeat(child.work)


@contextlib.contextmanager
def _logging_disk_errors(run: RunFolder) -> Iterator[None]:
    """Logs a run's disk error, so that its full or deleted folder does not end the other runs."""
    try:
        with explaining_disk_errors(run.path):
            yield
    except LaunchError as error:
        with contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), f"{run.id}: {error}\n".encode())
