"""Records what the end of a run's process means, where the run could not record that itself."""

import contextlib
import signal
from typing import NamedTuple

from hucc_launch.common.errors import last_line
from hucc_launch.common.files import LockedError, read_tail, write_text
from hucc_launch.common.signals import STOP_SIGNALS
from hucc_launch.folders.record import Cause, Event, Record, State, cause_in
from hucc_launch.folders.run_folder import RunFolder, task_rank
from hucc_launch.jobs.array import Work

# The time between TERM and KILL, which matches SLURM's default.
KILL_AFTER_S = 30.0
# A run fails once this many attempts in a row have reached the time limit in vain.
_MAX_STALLS = 2


class Exit(NamedTuple):
    """What a supervisor knows of a process that has ended."""

    code: int  # negative for a signal
    earlier_attempts: int
    was_terminated: bool  # by the supervisor
    lacked_memory: bool  # whether the kernel has killed something for that meanwhile
    is_overdue: bool  # whether its whole time limit has passed
    is_timeout: bool  # whether a stop counts towards max_num_timeout
    is_near_limit: bool  # if not, a stop came from someone else's signal


def record_exit(work: Work, exit: Exit) -> Record | None:
    """Returns the run's record, or None if the run is no longer this job's to continue."""
    run = work.run
    (run.path / "run.json").stat()  # raises for a deleted folder, which locking would recreate
    with contextlib.suppress(LockedError), run.owned(wait_s=5):
        record = run.record()
        if record.job != work.ticket or record.state in (State.DONE, State.PRUNED, State.CANCELLED):
            return None
        if record.yielded and record.state is State.PREEMPTED and exit.code == 0:
            return record
        record.yielded = False
        _apply(work, record, exit)
        run.write_record(record)
        print(f"{run.id}: {record.state} {record.error or ''}", flush=True)
        return record
    return None


def _apply(work: Work, record: Record, exit: Exit) -> None:
    run, has_begun = work.run, record.attempts > exit.earlier_attempts
    if run.cancel_marker.exists():
        record.apply(Event.CANCEL)
    elif run.task_failure.exists():
        record.apply(Event.OTHER_TASK_FAILS, error := run.task_failure.read_text(), cause_in(error))
    elif record.state is State.FAILED or (has_begun and record.state is State.PENDING):
        return  # it has recorded its own failure
    elif has_begun and record.state is State.PREEMPTED:
        _count_timeout(work, record, exit)
    elif failure := _failure(work, exit):
        record.fail(*failure, work.array.restarts)
    else:
        record.apply(Event.STOP)
        _count_timeout(work, record, exit)


def _failure(work: Work, exit: Exit) -> tuple[str, Cause] | None:
    """Returns why a process has ended without a word, or None if it was told to stop."""
    is_killed = exit.code == -signal.SIGKILL
    if exit.is_overdue:
        return (
            f"time limit: it neither finished nor saved in {work.array.options.timeout_min:g} min. "
            "Retry with a larger timeout_min, or poll hucc_launch.should_stop()."
        ), Cause.CONFIG
    if is_killed and exit.lacked_memory:
        return "out of memory: killed by the kernel. Retry with a larger mem_gb.", Cause.CONFIG
    if -exit.code in STOP_SIGNALS or (is_killed and exit.was_terminated):
        return None
    if exit.code < 0:
        name = signal.Signals(-exit.code).name if -exit.code < 32 else f"signal {-exit.code}"
        return f"killed by {name}", Cause.CLUSTER if is_killed else Cause.CONFIG
    said = last_line(read_tail(work.run.output, 2048))
    return f"exited with code {exit.code}: {said}", Cause.CONFIG


def _count_timeout(work: Work, record: Record, exit: Exit) -> None:
    """Fails a stopped run that has reached its time limit too often, or in vain."""
    if not exit.is_timeout:
        return
    record.timeouts += 1
    if exit.is_near_limit:
        before, now = record.timed_out_from, record.progress or {}
        record.timed_out_from = position = now.get("from")
        is_stalled = before and position <= before if position else now.get("saved") is False
        record.stalls = record.stalls + 1 if is_stalled else 0
    if record.timeouts > (most := work.array.options.max_num_timeout):
        error = f"time limit: reached {record.timeouts} times, and max_num_timeout is {most}"
        record.apply(Event.FAIL, error, Cause.CONFIG)
    elif record.stalls >= _MAX_STALLS:
        sign = "began at the same step" if record.timed_out_from else "saved nothing"
        error = (
            f"no progress: it was restarted {_MAX_STALLS} times at its time limit, and {sign} each "
            "time. Make it save and load its state, or retry with a larger timeout_min."
        )
        record.apply(Event.FAIL, error, Cause.CONFIG)


def report_to_first_task(run: RunFolder, code: int, was_terminated: bool) -> None:
    """Fails the run if this task, which is not its first, has failed."""
    note = run.task_error(task_rank())
    said = last_line(note.read_bytes()) if note.exists() else f"see {run.output.name}"
    note.unlink(missing_ok=True)
    if code == 0 or -code in STOP_SIGNALS or was_terminated:
        return
    write_text(run.task_failure, error := f"task {task_rank()} ended with code {code}: {said}")
    with contextlib.suppress(LockedError), run.owned(2 * KILL_AFTER_S), run.editing() as record:
        if record.state is not State.CANCELLED:
            record.apply(Event.OTHER_TASK_FAILS, error, cause_in(error))
