"""Keeps a sink up to date with a folder of runs. It only reads, so it cannot affect training."""

import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM
from hucc_launch.monitor.sinks import Sink
from hucc_launch.monitor.windows import Windows, env_name, run_windows, sweep_windows
from hucc_launch.results.sweep_view import Run, SweepView

log = logging.getLogger(__name__)

# The time that one refresh may spend on per-run views. Runs that are left go first in the next.
_RUN_VIEWS_S = 1.0
# A per-run view has many windows, so a running run's view is sent at most this often.
_RUN_VIEW_INTERVAL_S = 10.0
_STREAM_INTERVAL_S = 5.0
_LAST_REFRESH_S = 5.0


class Dashboard:
    """Shows a sweep in the Visdom environment `env`, and each run in a separate environment."""

    def __init__(self, view: SweepView, sink: Sink, env: str) -> None:
        self._view, self._sink, self._env = view, sink, env_name(env)
        self._sent: dict[tuple[str, str], int] = {}  # a hash of each window
        self._shown: dict[Path, tuple[int, int]] = {}  # each run's version, least recent first
        self._due: dict[Path, float] = {}

    def publish(self) -> None:
        if not self._sink.has(self._env, "runs"):  # the server is new or has restarted
            self._sent, self._shown, self._due = {}, {}, {}
        runs = self._view.runs
        if [run.path for run in runs] == [self._view.folder.resolve()]:
            self._send(self._env, run_windows(runs[0]))
        elif stale := self._stale(runs):
            self._send(self._env, sweep_windows(self._view))
            self._send_runs(stale)
        self._sink.flush()

    def _stale(self, runs: Sequence[Run]) -> list[Run]:
        places = {path: place for place, path in enumerate(self._shown)}
        stale = (run for run in runs if self._shown.get(run.path) != _version(run))
        return sorted(stale, key=lambda run: places.get(run.path, -1))

    def _send_runs(self, runs: Sequence[Run]) -> None:
        deadline = time.monotonic() + _RUN_VIEWS_S
        prefix = "run" if self._env == "main" else self._env
        for run in runs:
            if run.status.state == "running" and time.monotonic() < self._due.get(run.path, 0):
                continue
            self._due[run.path] = time.monotonic() + _RUN_VIEW_INTERVAL_S
            version = _version(run)
            if run.status.record.get("attempts", 1):
                name = "-".join(run.path.relative_to(self._view.folder.resolve()).parts)
                self._send(env_name(f"{prefix}_{name}"), run_windows(run))
            self._shown.pop(run.path, None)
            self._shown[run.path] = version
            if time.monotonic() > deadline:
                return

    def _send(self, env: str, windows: Windows) -> None:
        for name, window in windows.items():
            if self._sent.get((env, name)) != (content := hash(repr(window))):
                self._sink.send(env, name, window)
                self._sent[env, name] = content


class Stream:
    """A context manager that streams one run from a background thread.

    After an error it warns once and keeps trying. Everything is sent from the run's files, so a
    server that starts late misses nothing.
    """

    def __init__(self, run_dir: Path, sinks: Sequence[Sink], env: str) -> None:
        self._view = SweepView(run_dir, from_within=True)
        self._dashboards = [Dashboard(self._view, sink, env) for sink in sinks]
        self._ending, self._warned = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="visdom", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ending.set()
        self._thread.join(_LAST_REFRESH_S)
        if self._thread.is_alive():
            self._warn("Visdom does not answer")

    def _run(self) -> None:
        while True:
            is_last = self._ending.is_set()
            for dashboard in self._dashboards:
                try:
                    self._view.refresh()
                    dashboard.publish()
                except (OSError, LaunchError) as error:
                    self._warn(str(error).rstrip("."))
            if is_last:
                return
            self._ending.wait(_STREAM_INTERVAL_S)

    def _warn(self, cause: str) -> None:
        if self._warned.acquire(blocking=False):
            log.warning(
                f"%s. Training continues, and `{PROGRAM} monitor` can show the run later.", cause
            )


def _version(run: Run) -> tuple[int, int]:
    return run.changes, len(run.videos())
