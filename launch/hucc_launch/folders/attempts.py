"""Records one attempt at a run: its start, its cost, and how it ends."""

import errno
import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from hucc_launch.common.errors import one_line
from hucc_launch.common.machine import is_disk_full
from hucc_launch.common.signals import is_interruption
from hucc_launch.folders.record import Cause, Event, Record, Restarts, State, cause_in
from hucc_launch.folders.run_folder import RunFolder

_MEMORY_INTERVAL_S = 5.0
# Disk space reserved during an attempt, so that a failure can be recorded even on a full disk.
_RESERVE, _RESERVE_BYTES = ".reserve", 32 << 10
_NO_RESTARTS = Restarts()
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EROFS)

_attempts_here: dict[Path, int] = {}  # folder -> the thread of this process that is running it


def is_in_attempt(run: RunFolder) -> bool:
    """Whether this thread is inside `recording_attempt`, which is true of a launched app."""
    return _attempts_here.get(run.path.resolve()) == threading.get_ident()


@contextmanager
def recording_attempt(
    run: RunFolder, record: Record, restarts: Restarts = _NO_RESTARTS
) -> Iterator[None]:
    """Starts an attempt, and writes `record` with that. The caller must hold the run's lock."""
    pid, start, path, ended = os.getpid(), time.monotonic(), run.path.resolve(), threading.Event()
    (run.path / _RESERVE).write_bytes(os.urandom(_RESERVE_BYTES))
    record.apply(Event.START)
    run.write_record(record)
    meter = threading.Thread(target=_track_memory, args=(run, record, ended), daemon=True)
    meter.start()
    _attempts_here[path] = threading.get_ident()
    raised: BaseException | None = None
    try:
        yield
    except BaseException as error:
        raised = error
        raise
    finally:
        del _attempts_here[path]
        ended.set()
        meter.join()
        # A disk error here must not hide the error that ended the attempt.
        with suppress(OSError) if raised else nullcontext():
            if os.getpid() == pid:  # a forked child that exits passes through here too
                (run.path / _RESERVE).unlink(missing_ok=True)
                _record_end(run, raised, restarts, time.monotonic() - start)


def _record_end(
    run: RunFolder, error: BaseException | None, restarts: Restarts, seconds: float
) -> None:
    with run.editing() as record:
        record.seconds = round(record.seconds + seconds, 3)
        record.peak_memory_mb = max(_peak_memory_mb(), record.peak_memory_mb)
        if record.state is not State.RUNNING:
            return  # without file locks, `cancel` does not wait for the attempt
        if error is None:
            record.apply(Event.FINISH)
        elif is_interruption(error):
            record.apply(Event.STOP)
        else:
            record.fail(*explained(run, _message(error), _cause(error)), restarts)


def explained(run: RunFolder, message: str, cause: Cause) -> tuple[str, Cause]:
    """Blames the cluster if the message does, or the disk is full, which many libraries hide."""
    if cause is Cause.CLUSTER or cause_in(message) is Cause.CLUSTER:
        return message, Cause.CLUSTER
    if is_disk_full(run.path):
        return f"the disk is full: {message}", Cause.CLUSTER
    return message, cause


def _message(error: BaseException) -> str:
    # An app raises this wrapper only to suppress the traceback. Report the underlying error.
    if type(error).__name__ == "CompactHydraException" and error.__cause__:
        error = error.__cause__
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return f"out of memory: {one_line(error)}"
    return one_line(error)


def _cause(error: BaseException | None) -> Cause:
    while error:
        if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            return Cause.CLUSTER
        error = error.__cause__ or error.__context__
    return Cause.CONFIG


def _track_memory(run: RunFolder, started: Record, ended: threading.Event) -> None:
    recorded = started.peak_memory_mb
    while not ended.wait(_MEMORY_INTERVAL_S):
        if (peak := _peak_memory_mb()) > 1.05 * recorded:
            with suppress(OSError), run.editing() as record:
                record.peak_memory_mb = recorded = peak


def _peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
