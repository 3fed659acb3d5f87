"""Decides what a tracker still lacks of a run.

Trackers cannot take rows back. So if a run has dropped rows that were copied, as a retry does, a
new copy replaces the old one.
"""

import enum
import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hucc_launch.common.settings import digest, is_seed, is_under, key_of
from hucc_launch.folders.metrics import FILE_NAME, Row, iter_metrics, last_row
from hucc_launch.folders.record import State
from hucc_launch.jobs.status import RunStatus

REPLACED = "replaced"  # the state of a copy that another has replaced


@dataclass(frozen=True)
class Cursor:
    """How much of a run a tracker has. Trackers store it with the rows that it counts."""

    step: float = -math.inf  # of the last row
    row: str = ""  # that row's digest
    state: str = ""
    settings: str = ""  # the config's digest
    attempts: int = 0
    origin: str = field(default="", compare=False)  # a folder that has moved has nothing new

    def to_text(self) -> str:
        return json.dumps(astuple(self))

    @classmethod
    def from_text(cls, text: str | None) -> "Cursor":
        return cls(*json.loads(text or "[]"))


class Run(NamedTuple):
    """A run as a tracker sees it."""

    key: str  # stays the same if the folder is moved or copied
    name: str
    group: str  # the same for runs that differ only by seed
    folder: Path
    state: State
    error: str | None
    attempts: int
    settings: dict[str, Any]  # by dotted key
    started: float  # an estimate, in seconds since 1970
    seconds: float  # up to its last row
    end: float  # the first step that is not sent

    @property
    def origin(self) -> str:
        """Unlike the key, this stays the same if the run starts afresh in its folder."""
        return digest([str(self.folder), self.group])

    def rows(self, after: float = -math.inf) -> Iterator[Row]:
        return (row for row in iter_metrics(self.folder) if after < row["step"] < self.end)

    def cursor_after(self, row: Row | None, earlier: Cursor, is_last: bool = True) -> Cursor:
        """Returns the cursor once `row` is sent. Only a call's last one has the run's state."""
        step, mark = (row["step"], digest(row)) if row else (earlier.step, earlier.row)
        state = self.state if is_last else ""
        return Cursor(step, mark, state, digest(self.settings), self.attempts, self.origin)


class Tracker(Protocol):
    location: str  # for messages
    cursors: dict[str, Cursor]  # by key
    deleted: set[str]  # the keys of the copies that a user has deleted. They stay deleted.

    def send(self, run: Run, replaced: str | None) -> int:
        """Adds the rows after its cursor, and its settings and state. Returns the rows' number.

        With `replaced`, it withdraws the copy that has that key, and begins a new one.
        """

    def check(self) -> None:
        """Raises if the tracker itself cannot be used."""


class Outcome(enum.Enum):
    COPIED = "copied"
    UP_TO_DATE = "up to date"
    EMPTY = "without metrics"
    DELETED = "deleted in the tracker"
    FAULT = "not copied"


class Copied(NamedTuple):
    outcome: Outcome
    rows: int = 0


def numbers_of(row: Row) -> dict[str, float]:
    values = {name: math.nan if x is None else x for name, x in row.items() if name != "step"}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def seconds_of(row: Row) -> float:
    return row["time"] if isinstance(row.get("time"), int | float) else 0


def shortened(text: str, most: int) -> str:
    """Keeps both ends of a long text, and a digest so that different texts stay different."""
    if len(text) <= most:
        return text
    mark = f"...{digest(text)}..."
    half = (most - len(mark)) // 2
    return text[:half] + mark + text[-half:]


def copy_run(status: RunStatus, tracker: Tracker) -> Copied:
    """Sends what is new."""
    path = status.folder.path
    first, last = next(iter_metrics(path), None), last_row(path)
    end = last.get("step", -math.inf)
    if status.state.is_final:  # until then, it may still add to its last row
        end = math.nextafter(end, math.inf)
    if not first or first["step"] >= end:
        return Copied(Outcome.EMPTY)
    run = _described(status, first, last, end)
    if run.key in tracker.deleted:
        return Copied(Outcome.DELETED)
    cursor = tracker.cursors.get(run.key, Cursor())
    if not cursor.row:
        replaced = _earlier_start(run, tracker)
    elif cursor == run.cursor_after(last, cursor) or _is_behind(status, last, cursor):
        return Copied(Outcome.UP_TO_DATE)
    else:
        rows = itertools.dropwhile(lambda row: row["step"] < cursor.step, iter_metrics(path))
        replaced = None if digest(next(rows, None)) == cursor.row else run.key
        has_new_rows = any(row["step"] < end for row in itertools.islice(rows, 1))
        if not (replaced or has_new_rows) and cursor == run.cursor_after(None, cursor):
            return Copied(Outcome.UP_TO_DATE)
    count = tracker.send(run, replaced)
    return Copied(Outcome.DELETED if run.key in tracker.deleted else Outcome.COPIED, count)


def _earlier_start(run: Run, tracker: Tracker) -> str | None:
    """Returns the key that the run had before a retry without a checkpoint.

    A folder that was deleted and used again counts its attempts anew, and replaces nothing.
    """
    if run.attempts < 2:
        return None
    origin = run.origin
    for key, cursor in tracker.cursors.items():
        if cursor.origin == origin and cursor.attempts <= run.attempts:
            return None if key in tracker.deleted else key
    return None


def _is_behind(status: RunStatus, last: Row, cursor: Cursor) -> bool:
    """Whether the tracker has seen a later state of the run than this folder has."""
    record = status.record
    if record.attempts != cursor.attempts:
        return record.attempts < cursor.attempts
    return last["step"] < cursor.step and not record.state.is_final


def _described(status: RunStatus, first: Row, last: Row, end: float) -> Run:
    path, record = status.folder.path, status.record
    settings, overrides = status.folder.shown_settings(), record.overrides
    inert = [*record.budget, *record.ignored]
    seeds = {key for key in (*settings, *map(key_of, overrides)) if is_seed(key, record.seed_keys)}
    config = [x for x in overrides if not (key_of(x) in seeds or is_under(key_of(x), inert))]
    # Members of a population may have the same overrides, and differ in their history.
    member = [path.name] if record.search and record.search.lineage else []
    return Run(
        # The first row has a measured time, so a run that starts afresh gets another key.
        key=hashlib.sha256(json.dumps([path.name, first]).encode()).hexdigest()[:20],
        name=" ".join([*overrides, *member]) or path.name,
        group=" ".join([*config, *member])
        or digest({k: v for k, v in settings.items() if k not in seeds}),
        folder=path,
        state=status.state,
        error=status.error,
        attempts=record.attempts,
        settings=settings,
        started=max(0, (path / FILE_NAME).stat().st_mtime - seconds_of(last)),
        seconds=seconds_of(last),
        end=end,
    )
