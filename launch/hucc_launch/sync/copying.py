"""Decides what a tracker still lacks of a run."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from hucc_launch.common.settings import digest, is_seed, is_under, key_of
from hucc_launch.folders.metrics import FILE_NAME, Row, iter_metrics, last_row
from hucc_launch.jobs.status import RunStatus


class Cursor(NamedTuple):
    """How much of a run a tracker has. Trackers store it with the rows that it counts."""

    step: float = -math.inf  # of the last row
    row: str = ""  # that row's digest
    state: str = ""
    settings: str = ""  # the config's digest

    def to_text(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_text(cls, text: str | None) -> "Cursor":
        return cls(*json.loads(text or "[]"))


class Run(NamedTuple):
    """A run as a tracker sees it."""

    key: str  # stays the same if the folder is moved or copied
    name: str
    group: str  # the same for runs that differ only by seed
    folder: str
    state: str
    error: str | None
    settings: dict[str, Any]  # by dotted key
    started: float  # an estimate, in seconds since 1970


class Tracker(Protocol):
    location: str  # for messages

    def cursor(self, key: str) -> Cursor: ...

    def send(self, run: Run, rows: Iterable[Row], cursor: Cursor) -> None:
        """Adds the rows, and the run's settings and state. `cursor` is what it has so far."""


class Copied(NamedTuple):
    rows: int = 0
    is_changed: bool = False
    is_rewritten: bool = False  # a resume has dropped or changed rows that the tracker has


def cursor_after(row: Row | None, run: Run, earlier: Cursor, is_last: bool = True) -> Cursor:
    """Returns the cursor once `row` is sent. Only the last one of a call has the run's state."""
    step, mark = (row["step"], digest(row)) if row else earlier[:2]
    return Cursor(step, mark, run.state if is_last else "", digest(run.settings))


def numbers_of(row: Row) -> dict[str, float]:
    values = {name: math.nan if x is None else x for name, x in row.items() if name != "step"}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def copy_run(status: RunStatus, tracker: Tracker) -> Copied | None:
    """Sends what is new. Returns None if the run has logged nothing that can be sent yet."""
    path, last = status.folder.path, last_row(status.folder.path)
    end = last.get("step", -math.inf)  # the first step that is not sent
    if status.state.is_final:  # until then, it may still add to its last row
        end = math.nextafter(end, math.inf)
    first = next(iter_metrics(path), None)
    if not first or first["step"] >= end:
        return None
    run = _described(status, first, last)
    cursor = tracker.cursor(run.key)
    if cursor == cursor_after(last, run, cursor):
        return Copied()
    count, is_continued = 0, not cursor.row

    def new_rows() -> Iterator[Row]:
        nonlocal count, is_continued
        for row in iter_metrics(path):
            if row["step"] == cursor.step:
                is_continued = digest(row) == cursor.row
            elif cursor.step < row["step"] < end:
                count += 1
                yield row

    rows = new_rows()
    if (head := next(rows, None)) is None and cursor == cursor_after(None, run, cursor):
        return Copied()
    tracker.send(run, itertools.chain([head] if head else [], rows), cursor)
    return Copied(count, True, not is_continued)


def _described(status: RunStatus, first: Row, last: Row) -> Run:
    path, overrides = status.folder.path, status.record.overrides
    settings = status.folder.shown_settings()
    inert = [*status.record.budget, *status.record.ignored]
    config = [x for x in overrides if not (is_seed(key_of(x)) or is_under(key_of(x), inert))]
    elapsed = last["time"] if isinstance(last.get("time"), int | float) else 0
    return Run(
        # The first row has a measured time, so a run that starts afresh gets another key.
        key=hashlib.sha256(json.dumps([path.name, first]).encode()).hexdigest()[:20],
        name=" ".join(overrides) or path.name,
        group=" ".join(config) or digest({k: v for k, v in settings.items() if not is_seed(k)}),
        folder=str(path),
        state=status.state,
        error=status.error,
        settings=settings,
        started=(path / FILE_NAME).stat().st_mtime - elapsed,
    )
