"""A run's scores and curves. Reading them costs about the same however long the run is."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from hucc_launch.common.files import lines_from_end, retrying
from hucc_launch.folders.metrics import FILE_NAME, Row, initial_metrics, iter_metrics, rows_with

MOST_POINTS = 400
# A file up to this size is read whole. A larger one is cut into spans, which give a few rows each.
_WHOLE_BYTES = 1 << 19
_ROWS_PER_SPAN, _ROWS_AT_ENDS = 2, 50

Floats = NDArray[np.float64]
Points = tuple[Floats, Floats]  # steps, and values
_Taken = TypeVar("_Taken")


class Curves:
    """Follows one metrics.jsonl. It reads only what is asked for, and keeps that until a change.

    A file that cannot be read counts as empty, and `fault` says why.
    """

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self._path = run_dir, run_dir / FILE_NAME
        self._size = self._changed_ns = 0
        self._last_rows: dict[str, Row] = {}
        self._fault: str | None = None
        self.release()
        self.refresh()

    def release(self) -> None:
        """Frees the memory of the curves."""
        self._points: dict[str, Points] = {}
        self._names: list[str] | None = None
        self._initial: Row | None = None

    def refresh(self) -> bool:
        """Returns whether the file has changed."""
        stamp = 0, 0
        with suppress(OSError):
            status = self._path.stat()
            stamp = status.st_size, status.st_mtime_ns
        if stamp == (self._size, self._changed_ns):
            return False
        self._size, self._changed_ns = stamp
        self._last_rows = {}
        self.release()
        return True

    def fault(self) -> str | None:
        """Returns what is wrong with the file, as the end of a sentence about it."""
        self.last_row()
        return self._fault

    def last_row(self, name: str = "step") -> Row:
        """Returns the last row that has this name, or {} if there is none."""
        if name != "step" and name in (last := self.last_row()):
            return last
        if name not in self._last_rows:
            self._last_rows[name] = next(iter(self._from_end(name, 1)), {})
        return self._last_rows[name]

    def last_value(self, name: str) -> float | None:
        """Returns the last value, which is NaN if it is not finite, or None if there is none."""
        return _number(row[name]) if (row := self.last_row(name)) else None

    def first_step(self, name: str) -> float:
        """Returns the step of the first value, which is infinite if there is none."""

        def read() -> Row:
            with self._path.open("rb") as file:
                return next(rows_with(name, file), {})

        return float(retrying(read).get("step", math.inf))

    def since(self, name: str, step: float, count: int = 1) -> Points:
        """Returns all points after `step`, and the last `count` up to it. Some may be NaN."""

        def take(rows: Iterator[Row]) -> Points:
            pairs, earlier = [], 0
            for row in rows:
                pairs.append((row["step"], _number(row[name])))
                earlier += row["step"] <= step
                if earlier == count:
                    break
            steps, values = np.array(pairs[::-1], float).reshape(-1, 2).T
            return steps, values

        return self._read_from_end(name, take)

    @property
    def names(self) -> list[str]:
        """The names of the metrics. Finding them also loads those that most rows have."""
        if self._names is None:
            rows, ends = self._sample("step"), self._from_end("step", _ROWS_AT_ENDS)
            if ends:
                ends += itertools.islice(iter_metrics(self._run_dir), _ROWS_AT_ENDS)
            counts = Counter(name for row in rows for name in row)
            for name, count in counts.items():
                if self._size <= _WHOLE_BYTES or count >= 0.9 * len(rows):
                    self._load(name, rows)
            found = dict.fromkeys(itertools.chain(counts, *ends))
            self._names = [name for name in found if name not in ("step", "time")]
        return self._names

    def points(self, name: str) -> Points:
        """Returns at most about MOST_POINTS points to draw, of which the last is the run's last.

        Only these include the value from before training, so it never counts towards a score.
        """
        if name not in self._points:
            self._load(name, self._sample(name))
        return self._points[name]

    def _load(self, name: str, rows: list[Row]) -> None:
        if last := self.last_row(name):
            rows = [*(row for row in rows if row["step"] < last["step"]), last]
        steps, values = _points(rows, name)
        steps, values = _thinned(steps), _thinned(values)
        if self._initial is None:
            self._initial = initial_metrics(self._run_dir)
        if not math.isnan(first := _number(self._initial.get(name))) and steps.all():
            steps, values = np.append(0, steps), np.append(first, values)
        self._points[name] = steps, values

    def _sample(self, name: str) -> list[Row]:
        """Returns the rows that have this name: all of a small file's, or each span's first."""
        span, most = _WHOLE_BYTES, None
        if self._size > _WHOLE_BYTES:
            # The spans stay the same while the file grows, until it has doubled.
            span, most = _power_of_two(self._size / MOST_POINTS), _ROWS_PER_SPAN
        rows: list[Row] = []
        with suppress(OSError), self._path.open("rb") as file:
            for start in range(0, self._size, span):
                rows += itertools.islice(rows_with(name, _lines(file, start, start + span)), most)
        return rows

    def _from_end(self, name: str, count: int) -> list[Row]:
        return self._read_from_end(name, lambda rows: list(itertools.islice(rows, count)))

    def _read_from_end(self, name: str, take: Callable[[Iterator[Row]], _Taken]) -> _Taken:
        """Returns what `take` makes of the rows that have this name, which come last first."""

        def read() -> _Taken:
            with self._path.open("rb", buffering=0) as file:
                lines = lines_from_end(file, 4096)
                self._fault = "is cut short" if next(lines) else None
                return take(rows_with(name, lines))

        try:
            return retrying(read)
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            self._fault = None if is_missing else f"cannot be read ({error.strerror})"
            return take(iter(()))


def _lines(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """Yields the complete lines that begin from `start` to `end`."""
    position = file.seek(max(0, start - 1))
    if start:
        position += len(file.readline())
    while position < end and (line := file.readline()).endswith(b"\n"):
        yield line
        position += len(line)


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) and math.isfinite(value) else math.nan


def _points(rows: Iterable[Row], name: str) -> Points:
    pairs = np.array([(row["step"], _number(row.get(name))) for row in rows], float).reshape(-1, 2)
    steps, values = pairs[~np.isnan(pairs[:, 1])].T
    return steps, values


def _thinned(numbers: Floats) -> Floats:
    """Averages neighbours if there are too many, and keeps the last number as it is."""
    if len(numbers) <= MOST_POINTS:
        return numbers
    starts = np.arange(0, len(numbers) - 1, _power_of_two((len(numbers) - 1) / MOST_POINTS))
    counts = np.diff(starts, append=len(numbers) - 1)
    return np.append(np.add.reduceat(numbers[:-1], starts) / counts, numbers[-1])


def _power_of_two(least: float) -> int:
    return 1 << math.ceil(math.log2(least))
