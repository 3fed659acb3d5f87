"""Reads the file that gives each task's low and high score."""

import csv
import math
import re
from collections.abc import Mapping
from pathlib import Path

from hucc_launch.common.errors import LaunchError

Scale = Mapping[str, tuple[float, float]]  # each task's scores that count as 0 and as 1


def read_scale(path: Path, maximize: Mapping[str, bool]) -> Scale:
    form = "Each line should be task,low,high, with commas between them, such as Pong,-20.7,14.6."
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = [[*map(str.strip, row)] for row in csv.reader(file, skipinitialspace=True)]
    except (UnicodeDecodeError, csv.Error):
        raise LaunchError(f"--scale: {path} is not a CSV file in UTF-8. Save it as one.") from None
    for row in lines:
        while row and not row[-1]:
            row.pop()
    rows = [(place, row) for place, row in enumerate(lines, 1) if row and row[0][:1] != "#"]
    header, first = ["task", "low", "high"], [cell.lower() for cell in rows[0][1]] if rows else []
    if {*header} <= {*first}:
        header, rows = first, rows[1:]
    elif len(first) == len(header) and not re.search(r"\d|inf|nan", "".join(first[1:])):
        rows = rows[1:]  # other names for the three columns
    scale: dict[str, tuple[float, float]] = {}
    for place, row in rows:
        try:
            cells = dict(zip(header, row, strict=True))
            task, low, high = cells["task"], float(cells["low"]), float(cells["high"])
        except ValueError:
            raise LaunchError(f"--scale: line {place} of {path} cannot be read. {form}") from None
        if task in scale or not math.isfinite(high - low):
            fault = f"repeats the task {task}" if task in scale else "needs finite numbers"
            raise LaunchError(f"--scale: line {place} of {path} {fault}. {form}")
        scale[task] = low, high
    for task, is_maximized in maximize.items():
        if task not in scale:
            raise LaunchError(f"--scale: {path} has no line for the task {task}. {form}")
        if (1 if is_maximized else -1) * (scale[task][1] - scale[task][0]) <= 0:
            raise LaunchError(
                f"--scale: in {path}, `high` should be a better score than `low` for {task}. "
                f"{'Higher' if is_maximized else 'Lower'} is better."
            )
    return scale
