"""Reads and writes metrics.jsonl, which has one flat JSON object per line, in step order.

The file may be larger than memory, so only `read_metrics` holds all of it.
"""

import contextlib
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hucc_launch.common.files import atomic_file, lines_from_end, retrying

FILE_NAME = "metrics.jsonl"
RESULT = "result"  # the metric that stands for the number that an app's task returns
Row = dict[str, Any]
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
    """Appends to a run's metrics, after dropping the rows past `resume_step` (all, if None)."""

    def __init__(self, run_dir: Path, resume_step: int | None) -> None:
        self._path = run_dir / FILE_NAME
        self.last: Row = {}
        is_resumed = resume_step is not None and self._path.exists()
        with atomic_file(self._path, durable=is_resumed) as file:
            if is_resumed:
                for row in (each for each in iter_metrics(run_dir) if each["step"] <= resume_step):
                    file.write(_line(row))
                    self.last = row
        self._file = self._path.open("a+b", buffering=0)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Adds a row in step order, or merges the values into the row that has the same step."""
        row = {"step": step} | {k: v if math.isfinite(v) else None for k, v in values.items()}
        self._path.stat()  # raises if the file was deleted, which a write would not detect
        later: list[Row] = []
        if step == self.last.get("step"):
            self._drop([self.last])
            row = self.last | row
        elif step < self.last.get("step", step):
            rows = filter(None, map(_row, lines_from_end(self._file)))
            later = list(itertools.takewhile(lambda each: each["step"] >= step, rows))
            self._drop(later)
            same = later.pop() if later[-1]["step"] == step else {}
            # The time must not decrease from one row to the next.
            row = same | row | {k: v for k, v in (same or later[-1]).items() if k == "time"}
        text = b"".join(map(_line, [row, *reversed(later)]))
        while text:  # a full disk accepts part of the text, and raises on the next write
            text = text[self._file.write(text) :]
        self.last = later[0] if later else row
        for listener in listeners:
            listener(self._path.parent, row)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _drop(self, last_rows: list[Row]) -> None:
        size = sum(len(_line(row)) for row in last_rows)
        self._file.truncate(self._file.seek(0, os.SEEK_END) - size)


def _line(row: Row) -> bytes:
    return f"{json.dumps(row)}\n".encode()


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
