"""Tells a sweep's jobs which later sweeps have runs that wait for theirs.

The later sweep leaves its note first, and then looks at the earlier run, all under its own lock. A
job records its run's end first, and then reads the notes. So one of the two always sees the other.
"""

import contextlib
import json
import os
from pathlib import Path

from hucc_launch.common.files import read_bytes, write_json
from hucc_launch.common.settings import digest
from hucc_launch.folders.stages import is_sweep


def add_follower(earlier: Path, later: Path) -> None:
    """Does nothing if this user may not write in the earlier sweep. `wait` then starts the runs."""
    paths = [os.path.relpath(later, earlier), str(later)]
    note = _notes(earlier) / f"{digest(paths)}.json"
    if is_sweep(earlier) and not os.access(note, os.F_OK):
        with contextlib.suppress(PermissionError):
            note.parent.mkdir(parents=True, exist_ok=True)
            write_json(note, paths)


def followers(sweep: Path) -> list[Path]:
    """Returns the later sweeps. One that lies beside this one goes before its first place."""
    found = set()
    for note in _notes(sweep).glob("*.json"):
        with contextlib.suppress(OSError, ValueError):
            places = (Path(os.path.normpath(sweep / each)) for each in json.loads(read_bytes(note)))
            found.update(list(filter(is_sweep, places))[:1])
    return sorted(found)


def _notes(sweep: Path) -> Path:
    return sweep / ".hucc" / "followers"
