"""Records what the end of a run's process means, where the run could not record that itself."""

import contextlib
import math
import signal
from dataclasses import dataclass

from hucc_launch.common.errors import last_line
from hucc_launch.common.files import LockedError, read_tail, retrying, write_text
from hucc_launch.common.machine import out_of_memory_kills
from hucc_launch.common.signals import STOP_SIGNALS
from hucc_launch.folders.attempts import explained
from hucc_launch.folders.record import Cause, Event, Record, State, cause_in
from hucc_launch.folders.run_folder import task_rank
from hucc_launch.jobs.array import Work
from hucc_launch.running.processes import Process

# The time between TERM and KILL, which matches SLURM's default.
KILL_AFTER_S = 30.0
# A run fails once this many attempts in a row have reached the time limit in vain.
_MAX_STALLS = 2
# SLURM's own warning can come this much earlier than the supervisor's.
_EARLY_WARNING_S = 30.0


@dataclass
class Child:
    """What a supervisor knows of a run's process."""

    work: Work
    process: Process
    deadline: float
    memory_kills: int  # of the whole job, before it started
    attempts: int  # before this one
    is_late: bool  # whether it started partway through its job, with only part of the time limit
    # When the supervisor last signalled it, first sent it TERM, and saw it end.
    signalled: float = -math.inf
    terminated: float = math.inf
    ended: float = math.inf

    @property
    def warning_time(self) -> float:
        return self.deadline - self.work.array.options.warning_s

    def ran_out_of_memory(self, code: int) -> bool:
        return code == -signal.SIGKILL and out_of_memory_kills() > self.memory_kills


def record_exit(child: Child, code: int, is_excused: bool) -> Record | None:
    """Returns the run's record, or None if the run is no longer this job's to continue.

    `code` is negative for a signal. A stop that `is_excused` does not count as a timeout.
    """
    work, run = child.work, child.work.run
    retrying((run.path / "run.json").stat)  # raises for a deleted folder, which locking would make
    with contextlib.suppress(LockedError), run.owned(wait_s=5):
        record = run.record()
        if record.job != work.ticket or record.state in (State.DONE, State.PRUNED, State.CANCELLED):
            return None
        if record.yielded and record.state is State.PREEMPTED and code == 0:
            return record
        record.yielded = False
        _apply(child, record, code)
        if record.state is State.PREEMPTED and not is_excused:
            _count_timeout(child, record)
        run.write_record(record)
        print(f"{run.id}: {record.state} {record.error or ''}", flush=True)
        return record
    return None


def _apply(child: Child, record: Record, code: int) -> None:
    run, has_begun = child.work.run, record.attempts > child.attempts
    if run.cancel_marker.exists():
        record.apply(Event.CANCEL)
    elif run.task_failure.exists():
        record.apply(Event.OTHER_TASK_FAILS, error := run.task_failure.read_text(), cause_in(error))
    elif record.state is State.FAILED or (has_begun and record.state is State.PENDING):
        return  # it has recorded its own failure
    elif has_begun and record.state is State.PREEMPTED:
        return  # or its own stop
    elif failure := _failure(child, code):
        record.fail(*explained(run, *failure), child.work.array.restarts)
    else:
        record.apply(Event.STOP)


def _failure(child: Child, code: int) -> tuple[str, Cause] | None:
    """Returns why a process has ended without a word, or None if it was told to stop."""
    work, is_killed = child.work, code == -signal.SIGKILL
    if child.ended > child.deadline and not child.is_late:
        return (
            f"time limit: it neither finished nor saved in {work.array.options.timeout_min:g} min. "
            "Retry with a larger timeout_min, or poll hucc_launch.should_stop()."
        ), Cause.CONFIG
    if child.ran_out_of_memory(code):
        return "out of memory: killed by the kernel. Retry with a larger mem_gb.", Cause.CONFIG
    if -code in STOP_SIGNALS or (is_killed and child.terminated < math.inf):
        return None
    if code < 0:
        name = signal.Signals(-code).name if -code < 32 else f"signal {-code}"
        return f"killed by {name}", Cause.CLUSTER if is_killed else Cause.CONFIG
    said = last_line(read_tail(work.run.output, 2048))
    return f"exited with code {code}: {said}", Cause.CONFIG


def _count_timeout(child: Child, record: Record) -> None:
    """Fails a stopped run that has reached its time limit too often, or in vain."""
    record.timeouts += 1
    if child.ended > child.warning_time - _EARLY_WARNING_S:  # or else someone else has stopped it
        before, now = record.timed_out_from, record.progress or {}
        record.timed_out_from = position = now.get("from")
        is_stalled = before and position <= before if position else now.get("saved") is False
        record.stalls = record.stalls + 1 if is_stalled else 0
    if record.timeouts > (most := child.work.array.options.max_num_timeout):
        times = "once" if record.timeouts == 1 else f"{record.timeouts} times"
        error = f"time limit: reached {times}, and max_num_timeout is {most}"
        record.apply(Event.FAIL, error, Cause.CONFIG)
    elif record.stalls >= _MAX_STALLS:
        sign = "began at the same step" if record.timed_out_from else "saved nothing"
        error = (
            f"no progress: it was restarted {_MAX_STALLS} times at its time limit, and {sign} each "
            "time. Make it save and load its state, or retry with a larger timeout_min."
        )
        record.apply(Event.FAIL, error, Cause.CONFIG)


def report_to_first_task(child: Child, code: int) -> None:
    """Fails the run if this task, which is not its first, has failed."""
    run = child.work.run
    note = run.task_error(task_rank())
    said = last_line(note.read_bytes()) if note.exists() else f"see {run.output.name}"
    note.unlink(missing_ok=True)
    if code == 0 or -code in STOP_SIGNALS or child.terminated < math.inf:
        return
    error = f"task {task_rank()} ended with code {code}: {said}"
    if child.ran_out_of_memory(code):
        error = f"out of memory: the kernel killed task {task_rank()}. Retry with a larger mem_gb."
    write_text(run.task_failure, error)
    with contextlib.suppress(LockedError), run.owned(2 * KILL_AFTER_S), run.editing() as record:
        if record.state is not State.CANCELLED:
            record.apply(Event.OTHER_TASK_FAILS, error, cause_in(error))
