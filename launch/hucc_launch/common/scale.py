"""Reads each task's low and high score from a sheet, as a spreadsheet saves it."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from hucc_launch.common.errors import LaunchError

Scale = Mapping[str, tuple[float, float]]  # each task's scores that count as 0 and as 1
_Rows = Mapping[int, Sequence[str]]  # by their line in the file

_FORM = "It should be a CSV file in UTF-8, with the columns task, low and high."
# For each decimal mark, how a number is written with it.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?(?P<by>[{other}\s'\u2019])\d\d\d((?P=by)\d\d\d)*)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_MINUSES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def read_scale(path: Path, maximize: Mapping[str, bool | None], option: str = "--scale") -> Scale:
    """Returns the ends of these tasks. Any other row, such as a title or a total, is ignored.

    Where a task's direction is None, the sheet's first row of them says which way is better.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LaunchError(f"{option}: cannot read {path}: {error.strerror}.") from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    tasks = {unicodedata.normalize("NFC", task): task for task in maximize}
    try:
        found = _read(unicodedata.normalize("NFC", text), tasks)
    except (ValueError, csv.Error) as error:
        raise LaunchError(f"{option}: in {path}, {error}") from None
    scale = {task: found[name] for name, task in tasks.items()}
    rises = next((low <= high for low, high in found.values()), True)
    for task, (low, high) in scale.items():
        is_maximized = rises if maximize[task] is None else maximize[task]
        if not (low < high if is_maximized else high < low):
            raise LaunchError(
                f"{option}: in {path}, `high` should be a better score than `low` for {task}. "
                f"{'Higher' if is_maximized else 'Lower'} is better."
            )
    return scale


def _read(text: str, tasks: Collection[str]) -> Scale:
    delimiter, rows, place = _find_tasks(text, tasks)
    own = {line: row for line, row in rows.items() if _cell(row, place) in tasks}
    found = {row[place] for row in own.values()}
    if missing := [task for task in tasks if task not in found]:
        raise ValueError(f"there is no line for the task {missing[0]}. {_FORM}")
    columns = _named_columns(rows, own) or _numeric_columns(own, place)
    readings = (_readings(_cell(row, column)) for row in rows.values() for column in columns)
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    scale: dict[str, tuple[float, float]] = {}
    for line, row in own.items():
        low, high = (_number(_cell(row, column), line, marks, delimiter) for column in columns)
        if scale.setdefault(row[place], (low, high)) != (low, high):
            raise ValueError(f"line {line} repeats the task {row[place]}, with other numbers.")
    return scale


def _find_tasks(text: str, tasks: Collection[str]) -> tuple[str, _Rows, int]:
    """Returns the delimiter that gives a column of the tasks, the rows, and that column's place.

    csv.Sniffer takes the commas of `Pong;-20,7;14,6` for the delimiter.
    """
    most, best = -1, (",", dict[int, list[str]](), 0)
    for delimiter in ",;\t|":
        file = io.StringIO(text, newline=None)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        cells = ([cell.strip() for cell in row] for row in reader)
        rows = {line: row for line, row in enumerate(cells, 1) if sum(map(bool, row)) > 1}
        for place, column in enumerate(zip_longest(*rows.values(), fillvalue="")):
            count = len({*column} & {*tasks}) + ("task" in map(str.lower, column))
            if count > most:
                most, best = count, (delimiter, rows, place)
    return best


def _named_columns(rows: _Rows, own: _Rows) -> tuple[int, int] | None:
    """Returns the places of `low` and `high`, if a header names them."""
    headers = ([cell.lower() for cell in row] for row in rows.values())
    if not (header := next((each for each in headers if {"low", "high"} <= {*each}), None)):
        return None
    if header.count("low") + header.count("high") > 2:
        raise ValueError("several columns are named low, or high. Rename all but one of each.")
    columns = header.index("low"), header.index("high")
    for line, row in own.items():
        is_split = any(_readings(cell) for cell in row[max(columns) + 1 :])
        if is_split and any(row[len(header) :]):
            raise ValueError(
                f'line {line}, "{",".join(row)}", has more cells than the header. Put a number '
                "that has a comma in quotes."
            )
    return columns


def _numeric_columns(own: _Rows, place: int) -> tuple[int, int]:
    """Returns the places of the two columns of numbers after the tasks."""
    numeric: set[int] = set()
    for line, row in own.items():
        numeric.update(index for index in range(place + 1, len(row)) if _readings(row[index]))
        if len(numeric) > 2:
            raise ValueError(
                f'line {line}, "{",".join(row)}", does not show which two numbers to take. Add a '
                "header that names them low and high."
            )
    return (min(numeric), max(numeric)) if len(numeric) == 2 else (place + 1, place + 2)


def _cell(row: Sequence[str], place: int) -> str:
    return row[place] if place < len(row) else ""


def _readings(cell: str) -> dict[str, float]:
    """Returns a cell's value under each decimal mark with which it is a number."""
    text, values = cell.translate(_MINUSES), {}
    for mark, form in _NUMBERS.items():
        if found := form.fullmatch(text):
            values[mark] = float(text.replace(found["by"] or "", "").replace(mark, "."))
    return values


def _number(cell: str, line: int, marks: Collection[str], delimiter: str) -> float:
    """Returns a cell's value. `marks` are the decimal marks that the sheet is known to use."""
    values = _readings(cell)
    if not (values and all(map(math.isfinite, values.values()))):
        raise ValueError(f'line {line} has "{cell}" in place of a number. {_FORM}')
    if not marks and delimiter == "," and "," not in cell:
        marks = ["."]  # as in any plain CSV file
    if len(possible := {values[mark] for mark in marks if mark in values}) != 1:
        possible = {*values.values()}
    if len(possible) > 1:
        small, large = sorted(possible, key=abs)
        raise ValueError(
            f'line {line} has "{cell}", which may be {small:g} or {large:g}. '
            f"Write {small:.4f} or {large:.0f}."
        )
    return possible.pop()
