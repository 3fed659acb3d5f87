"""Plain text for terminals."""

import importlib.util
import json
import math
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hucc_launch.common.settings import key_of

_HAS_HUCC = bool(getattr(importlib.util.find_spec("hucc"), "origin", None))
# The command that messages tell the user to type. The launcher can be installed without hucc.
PROGRAM = "hucc" if _HAS_HUCC and Path(sys.argv[0]).name != "hucc-launch" else "hucc-launch"
_JSON = json.JSONEncoder(separators=(",", ":"), default=str, ensure_ascii=False)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 6) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    decimals = 1 if count < 10 * scale else 0
    return f"{count / scale:,.{decimals}f} {unit}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def printable(text: str) -> str:
    """Replaces control characters, so that a run's name or error cannot control the terminal."""
    return _CONTROL.sub(" ", text)


def shown(value: Any) -> str:
    """Returns a setting's value as one would type it in an override."""
    return str(value) if isinstance(value, str) or type(value) is int else _JSON.encode(value)


def unescaped(value: str) -> str:
    """Returns an override's value without the quotes and backslashes that Hydra's grammar needs."""
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return value[1:-1].replace(f"\\{value[0]}", value[0])
    return re.sub(r"\\([\\()\[\]{}:=, \t])", r"\1", value) if "\\" in value else value


def as_override(key: str, text: object) -> str:
    """Returns an override that sets a text, quoted for Hydra's grammar and then for a shell."""
    if re.fullmatch(r"[\w/.-]+", value := str(text), re.ASCII):
        return f"{key}={value}"
    return shlex.quote(f'{key}="' + value.replace('"', '\\"') + '"')


def varying(overrides: Sequence[Sequence[str]]) -> tuple[list[str], list[list[str]]]:
    """Returns the keys whose values differ between runs, and each run's values for them."""
    runs = [
        {key_of(line): unescaped(line.partition("=")[2]) for line in lines} for lines in overrides
    ]
    every = dict.fromkeys(key for run in runs for key in run)
    keys = [key for key in every if any(run.get(key) != runs[0].get(key) for run in runs)]
    return keys, [[run.get(key, "-") for key in keys] for run in runs]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Formats a table, leaving out the columns that are empty in every row.

    tabulate would add 45 ms of imports to `status`, and takes 12 times as long for each row.
    """
    columns = [[printable(cell) for cell in column] for column in zip(header, *rows, strict=True)]
    padded = []
    for column in (each for each in columns if any(each[1:])):
        width = max(map(len, column))
        padded.append([cell.ljust(width) for cell in column])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))


def number(value: float, digits: int = 4) -> str:
    """Shows `digits` significant digits, and all of the whole part unless that is huge."""
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return f"{value:,.0f}" if is_whole else f"{value:z,.{digits}g}"


def digits_to_tell(low: float, high: float) -> int:
    """Returns the digits with which `number` shows the ends of an interval as different."""
    size, half_width = max(abs(low), abs(high)), high / 2 - low / 2
    return max(4, 1 + math.floor(math.log10(size)) - math.floor(math.log10(half_width)))
