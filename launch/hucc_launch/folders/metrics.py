"""Reads and writes metrics.jsonl, which has one flat JSON object per line, in step order.

The file may be larger than memory, so only `read_metrics` holds all of it.
"""

import contextlib
import functools
import heapq
import itertools
import json
import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hucc_launch.common.files import atomic_file, lines_from_end, retrying

FILE_NAME = "metrics.jsonl"
INITIAL_NAME = "initial.json"  # the metrics before training, which only figures show
RESULT = "result"  # the metric that stands for the number that an app's task returns
Row = dict[str, Any]
Values = Mapping[str, float]
_STEP = operator.itemgetter("step")
# These are called with the run's folder and the row, whenever this process has written one.
listeners: list[Callable[[Path, Row], None]] = []


def iter_metrics(run_dir: Path) -> Iterator[Row]:
    """Yields the rows, skipping any line that is still being written or that a crash truncated."""
    try:
        with (run_dir / FILE_NAME).open("rb") as file:
            yield from filter(None, map(_row, file))
    except FileNotFoundError:
        return


def read_metrics(run_dir: Path) -> list[Row]:
    return retrying(lambda: list(iter_metrics(run_dir)))


def write_initial_metrics(run_dir: Path, values: Values) -> None:
    with atomic_file(run_dir / INITIAL_NAME, durable=False) as file:
        file.write(_line(_new_row(0, values)))


def initial_metrics(run_dir: Path) -> Row:
    """Returns the row that was measured before training, or {} if there is none."""
    with contextlib.suppress(OSError):
        return _row((run_dir / INITIAL_NAME).read_bytes()) or {}
    return {}


def last_row(run_dir: Path, name: str = "step") -> Row:
    """Returns the last complete row that has the key `name`, or {} if there is none."""

    def read() -> Row:
        with (run_dir / FILE_NAME).open("rb", buffering=0) as file:
            return next(rows_with(name, itertools.islice(lines_from_end(file, 4096), 1, None)), {})

    try:
        return retrying(read)
    except (FileNotFoundError, PermissionError):
        return {}


def rows_with(name: str, lines: Iterable[bytes]) -> Iterator[Row]:
    """Yields the rows that have the key `name`, and saves the time to parse the other lines."""
    key = f"{json.dumps(name)}:".encode()
    return (row for line in lines if key in line and name in (row := _row(line)))


class MetricsFile:
    """Appends to a run's metrics, after dropping the rows past `resume_step` (all, if None).

    `updates` are values by step, which are merged into the rows that are kept.
    """

    def __init__(
        self, run_dir: Path, resume_step: int | None, updates: Mapping[int, Values] = {}
    ) -> None:
        self._path = run_dir / FILE_NAME
        self.last: Row = {}
        is_resumed = resume_step is not None and self._path.exists()
        with atomic_file(self._path, durable=is_resumed) as file:
            earlier = iter_metrics(run_dir) if is_resumed else ()
            kept = (row for row in earlier if row["step"] <= resume_step)
            added = itertools.starmap(_new_row, sorted(updates.items()))
            for _, rows in itertools.groupby(heapq.merge(kept, added, key=_STEP), _STEP):
                self.last = functools.reduce(operator.or_, rows)
                file.write(_line(self.last))
        self._file = self._path.open("a+b", buffering=0)

    def write(self, step: int, values: Values) -> None:
        """Adds a row in step order, or merges the values into the row that has the same step."""
        row = _new_row(step, values)
        self._path.stat()  # raises if the file was deleted, which a write would not detect
        if step == self.last.get("step"):
            self._amend(row)
            row = self.last
        elif step < self.last.get("step", step):
            row = self._insert(row)
        else:
            self._replace_end(0, _line(row))
            self.last = row
        for listener in listeners:
            listener(self._path.parent, row)

    def _amend(self, row: Row) -> None:
        """Changes the last row, and rewrites it only from the first value that changes.

        Changed values move to its end. So adding values one by one costs no more than all at once.
        """
        changed = {k: v for k, v in row.items() if k not in self.last or self.last[k] != v}
        outdated, end = {name for name in changed if name in self.last}, list[tuple[str, Any]]()
        while outdated:
            end.append(self.last.popitem())
            outdated.discard(end[-1][0])
        new_end = {k: v for k, v in reversed(end) if k not in changed} | changed
        self._replace_end(len(_line_end(dict(end))), _line_end(new_end))
        self.last.update(new_end)

    def _insert(self, row: Row) -> Row:
        """Writes a row that comes before the last, and returns it as it is written."""
        rows = filter(None, map(_row, lines_from_end(self._file)))
        later = list(itertools.takewhile(lambda each: each["step"] >= row["step"], rows))
        size = sum(len(_line(each)) for each in later)
        same = later.pop() if later[-1]["step"] == row["step"] else {}
        # The time must not decrease from one row to the next.
        row = same | row | {k: v for k, v in (same or later[-1]).items() if k == "time"}
        self._replace_end(size, b"".join(map(_line, [row, *reversed(later)])))
        return row

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _replace_end(self, size: int, text: bytes) -> None:
        if size:
            self._file.truncate(self._file.seek(0, os.SEEK_END) - size)
        while text:  # a full disk accepts part of the text, and raises on the next write
            text = text[self._file.write(text) :]


def _new_row(step: int, values: Values) -> Row:
    return {"step": step} | {k: v if math.isfinite(v) else None for k, v in values.items()}


def _line(row: Row) -> bytes:
    return f"{json.dumps(row)}\n".encode()


def _line_end(values: Row) -> bytes:
    """Returns how the line of a row ends, if these are its last values."""
    return b", " + _line(values)[1:] if values else b"}\n"


def _row(line: bytes) -> Row:
    try:
        row = json.loads(line)
    except ValueError:
        return {}
    return row if isinstance(row, dict) and isinstance(row.get("step"), int | float) else {}


def log_result(run_dir: Path, result: Any) -> None:
    """Logs what a task has returned. If that is no number, a search says that it lacks a score."""
    with contextlib.suppress(TypeError, ValueError):
        values, step = {RESULT: float(result)}, last_row(run_dir).get("step", 0)
        with contextlib.closing(MetricsFile(run_dir, resume_step=step)) as file:
            file.write(step, values)
