"""A run's curves, read incrementally and downsampled so that a refresh has a constant cost."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hucc_launch.folders.metrics import FILE_NAME

MOST_POINTS = 400

Points = tuple[list[float], list[float]]  # steps, and values


class Thinned:
    """Downsamples a curve to bucket means. The bucket size doubles whenever there are too many."""

    def __init__(self) -> None:
        self._buckets: list[list[float]] = []  # [sum of steps, sum of values, count]
        self._size = 1

    def add(self, step: float, value: float) -> None:
        if not self._buckets or self._buckets[-1][2] >= self._size:
            if len(self._buckets) == MOST_POINTS:
                pairs = zip(self._buckets[::2], self._buckets[1::2], strict=True)
                self._buckets = [[a + b for a, b in zip(*pair, strict=True)] for pair in pairs]
                self._size *= 2
            self._buckets.append([0, 0, 0])
        bucket = self._buckets[-1]
        bucket[0] += step
        bucket[1] += value
        bucket[2] += 1

    def points(self) -> Points:
        return [s / n for s, _, n in self._buckets], [v / n for _, v, n in self._buckets]


class Curves:
    """Follows one metrics.jsonl."""

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / FILE_NAME
        self._stamp: tuple[int, int] | None = None
        self.is_cut = False  # whether the file ends in the middle of a line
        self.error: str | None = None  # why the file cannot be read
        self._clear()

    def _clear(self) -> None:
        self._series: dict[str, Thinned] = {}
        self.latest: dict[str, Any] = {}  # each name's last value; None where that was NaN
        # The writer may still add values to the last complete line, so it is reread each time.
        self._last: dict[str, Any] = {}
        self._offset, self._before = 0, b""  # where that line starts, and the line before it

    def refresh(self) -> bool:
        """Reads the new lines, and returns whether the file has changed."""
        try:
            status = os.stat(self._path)  # noqa: PTH116
            if (stamp := (status.st_size, status.st_mtime_ns)) == self._stamp:
                return False
            with self._path.open("rb") as file:
                file.seek(self._offset - len(self._before))
                if file.read(len(self._before)) != self._before:  # a resume dropped some lines
                    self._clear()
                    file.seek(0)
                self._read(file)
        except FileNotFoundError:
            return False
        except OSError as error:
            self.error = error.strerror
            return False
        self._stamp, self.error = stamp, None
        return True

    def _read(self, lines: Iterable[bytes]) -> None:
        last, self.is_cut = b"", False
        for line in lines:
            if not line.endswith(b"\n"):
                self.is_cut = True
                break
            if last:
                self._add(last)
            last = line
        self._last = _parsed(last)
        self.latest |= self._last

    def _add(self, line: bytes) -> None:
        row = _parsed(line)
        for name, value in row.items():
            if value is not None and name != "step":
                self._series.setdefault(name, Thinned()).add(row["step"], value)
        self.latest |= row
        self._offset, self._before = self._offset + len(line), line

    @property
    def names(self) -> list[str]:
        return [name for name in self.latest if name not in ("step", "time")]

    def points(self, name: str) -> Points:
        steps, values = self._series[name].points() if name in self._series else ([], [])
        if self._last.get(name) is not None:
            return [*steps, self._last["step"]], [*values, self._last[name]]
        return steps, values


def _parsed(line: bytes) -> dict[str, Any]:
    """Returns a line's numbers, with None for non-finite ones, or {} if the line is damaged."""
    try:
        row = {
            name: value if value is not None and math.isfinite(value) else None
            for name, value in json.loads(line).items()
            if value is None or isinstance(value, int | float)
        }
    except (ValueError, AttributeError):
        return {}
    return row if row.get("step") is not None else {}
