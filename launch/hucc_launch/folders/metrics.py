"""Reads and writes metrics.jsonl, which has one flat JSON object per line, in step order."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hucc_launch.common.files import write_text

FILE_NAME = "metrics.jsonl"


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    """Returns the rows, skipping any line that is still being written or that a crash truncated."""
    try:
        lines = (run_dir / FILE_NAME).read_bytes().splitlines()
    except FileNotFoundError:
        return []
    rows = []
    for line in lines:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and "step" in row:
            rows.append(row)
    return rows


class MetricsFile:
    """Appends to a run's metrics, after dropping the rows past `resume_step` (all, if None)."""

    def __init__(self, run_dir: Path, resume_step: int | None) -> None:
        rows = [] if resume_step is None else read_metrics(run_dir)
        rows = [row for row in rows if row["step"] <= resume_step]
        self._path = run_dir / FILE_NAME
        write_text(self._path, "".join(map(_line, rows)), durable=bool(rows))
        self._file = self._path.open("ab", buffering=0)
        self.last = rows[-1] if rows else {}

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Appends a row, or merges the values into the last row if that has the same step."""
        row = {"step": step} | {k: v if math.isfinite(v) else None for k, v in values.items()}
        self._path.stat()  # raises if the file was deleted, which a write would not detect
        if self.last.get("step") == step:
            self._file.truncate(self._file.seek(0, os.SEEK_END) - len(_line(self.last)))
            row = self.last | row
        line = _line(row).encode()
        while line:  # a full disk accepts part of the line, and raises on the next write
            line = line[self._file.write(line) :]
        self.last = row

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _line(row: Mapping[str, Any]) -> str:
    return json.dumps(row) + "\n"  # ASCII, so its length equals its size in bytes


def last_row(tail: bytes, name: str) -> dict[str, Any]:
    """Returns the last complete row in `tail` that has the key `name`, or {} if there is none."""
    needle, end = f"{json.dumps(name)}:".encode(), tail.rfind(b"\n")
    if end < 0 or (found := tail.rfind(needle, 0, end)) < 0:
        return {}
    try:
        return dict(json.loads(tail[tail.rfind(b"\n", 0, found) + 1 : tail.index(b"\n", found)]))
    except (ValueError, TypeError):
        return {}
