"""metrics.jsonl: a flat JSON object a line, with steps that only rise."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hucc_launch.common.files import write_text

FILE_NAME = "metrics.jsonl"


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    """Every whole line. One that is being written, or that a crash cut short, is passed over."""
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
    """Appends to a run's metrics, having dropped those past the step that it resumes from."""

    def __init__(self, run_dir: Path, resume_step: int | None) -> None:
        rows = [] if resume_step is None else read_metrics(run_dir)
        rows = [row for row in rows if row["step"] <= resume_step]
        self._path = run_dir / FILE_NAME
        write_text(self._path, "".join(map(_line, rows)))
        self._file = self._path.open("ab", buffering=0)
        self.last = rows[-1] if rows else {}

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Values for the last line's step join that line, so that each step appears once."""
        row = {"step": step} | {k: v if math.isfinite(v) else None for k, v in values.items()}
        self._path.stat()  # raises if it has been deleted, where writing would not
        if self.last.get("step") == step:
            self._file.truncate(self._file.seek(0, os.SEEK_END) - len(_line(self.last)))
            row = self.last | row
        line = _line(row).encode()
        while line:  # a full disk takes part of it, and only then raises
            line = line[self._file.write(line) :]
        self.last = row

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _line(row: Mapping[str, Any]) -> str:
    return json.dumps(row) + "\n"  # ASCII, so its length is its size


def last_row(tail: bytes, name: str) -> dict[str, Any]:
    """The last whole line that has this name."""
    needle, end = f"{json.dumps(name)}:".encode(), tail.rfind(b"\n")
    if end < 0 or (found := tail.rfind(needle, 0, end)) < 0:
        return {}
    try:
        return dict(json.loads(tail[tail.rfind(b"\n", 0, found) + 1 : tail.index(b"\n", found)]))
    except (ValueError, TypeError):
        return {}
