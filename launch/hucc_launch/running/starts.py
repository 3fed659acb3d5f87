"""Decides whether a job's run may start, and keeps its record while it does."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from hucc_launch.folders.attempts import recording_attempt
from hucc_launch.folders.record import Cause, Event, Record, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.stages import current_after, followed
from hucc_launch.jobs.array import Work
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.running.judging import Judging
from hucc_launch.search.methods import judge_of

# An earlier attempt may still be saving.
_LOCK_WAIT_S = 60
# A run fails if more than this many attempts in a row are killed or lose their node.
_MAX_LOSSES = 5


@contextlib.contextmanager
def launched_attempt(
    work: Work, changed_packages: list[str], progress: Callable[[], dict[str, Any]]
) -> Iterator[Record | None]:
    """Holds the run's lock. Yields its record, or None if the run should not start.

    If the run stops, `progress` must say how far this attempt has got.
    """
    run = work.run
    with run.owned(_LOCK_WAIT_S):
        if not work.is_due:
            yield None
            return
        record = run.record()
        record.losses = record.losses + 1 if record.state is State.RUNNING else 0
        judging = Judging(judge) if (judge := judge_of(run, record)) else None
        if record.losses > _MAX_LOSSES:
            error = f"lost its node, or was killed, {record.losses} times in a row"
            record.apply(Event.FAIL, error, Cause.CLUSTER)
        elif why := _unfinished_stage(run, record):
            record.apply(Event.FAIL, why, Cause.CLUSTER)
        elif judging:
            judging.apply_verdict(record)
        if record.state.is_final or (judging and judging.verdict):
            run.write_record(record)
            yield None
            return
        record.after = current_after(run, record)
        record.code["changed_packages"] = changed_packages
        record.node = scheduler_of(work.array.options).node()
        try:
            watching = judging or contextlib.nullcontext()
            with recording_attempt(run, record, work.array.restarts), watching:
                yield record
        except BaseException:
            if run.record().state is State.PREEMPTED:
                with run.editing() as stopped:
                    stopped.progress = progress()
                    if judging:
                        judging.apply_verdict(stopped)
            raise


def _unfinished_stage(run: RunFolder, record: Record) -> str | None:
    """An earlier run may have been deleted or started again while this one was queued."""
    for earlier in followed(run, record).values():
        if not record.attempts and earlier.record_or_fault().state is not State.DONE:
            return f"its earlier stage, {earlier.path}, was no longer done when its job started"
    return None
