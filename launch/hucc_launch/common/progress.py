"""Finds out whether a run that is restarted at its time limit gets anywhere.

A run shows where it has resumed by the steps that it logs, or by calling `note_start`. For a run
that does neither, the only evidence is that an attempt has saved nothing at all.
"""

import os
import sys
from pathlib import Path
from typing import Any

# Audit events after which a process may have saved something.
_MAY_SAVE = {"os.rename", "os.mkdir", "os.fork", "os.system", "os.posix_spawn", "subprocess.Popen"}
_MAY_SAVE |= {"socket.connect", "sqlite3.connect"}
# Python writes a byte to a pipe for each signal.
_SIGNAL_BYTES = 256

_declared: list[int] = []
_logged: list[int] = []  # the first two steps


def note_start(*position: int) -> None:
    """Declares where this attempt has resumed. Positions are compared like tuples."""
    _declared[:] = position


def note_logged_step(step: int) -> None:
    # The first step alone would mislead, since an app may log step 0 before it loads its state.
    if len(_logged) < 2 and step not in _logged:
        _logged.append(step)


class WriteWatch:
    """Watches whether this process saves anything, from its construction on."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self._has_saved = run_dir, False
        self._before = self._bytes_beside_logs()
        sys.addaudithook(self._audit)

    def has_saved(self) -> bool:
        """Whether it may have. Native code raises no audit events, so its bytes are counted."""
        now = self._bytes_beside_logs()
        if now is None or self._before is None:
            return True
        return self._has_saved or now - self._before > _SIGNAL_BYTES

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _MAY_SAVE or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            self._has_saved = True

    def _bytes_beside_logs(self) -> int | None:
        try:
            counts = dict(row.split(": ") for row in Path("/proc/self/io").read_text().splitlines())
            logs = sum(log.stat().st_size for log in self._run_dir.glob("*.log"))
        except OSError:
            return None
        return int(counts["wchar"]) - logs


def evidence(has_saved: bool | None) -> dict[str, Any]:
    """Returns what this attempt has shown of its progress, for the run's record."""
    if position := _declared or _logged[1:]:
        return {"from": position}
    return {"saved": has_saved}
