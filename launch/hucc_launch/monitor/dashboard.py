"""Keeps a sink up to date with a folder of runs. It only reads, so it cannot affect training."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.record import State
from hucc_launch.monitor.pages import Pages, notice
from hucc_launch.monitor.sinks import Sink
from hucc_launch.monitor.windows import Windows, env_name, placed
from hucc_launch.results.runs import Run
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.search.definition import searches_in

log = logging.getLogger(__name__)

# The time that one refresh may spend on pages other than the overview. The rest then go first.
_OTHER_PAGES_S = 1.0
# Those pages have many windows, so while their runs go on, they are sent at most this often.
_OTHER_PAGE_INTERVAL_S = 10.0
# This many runs get a page at once. Any other gets one when its environment is opened.
_RUN_PAGES = 100
# A refresh looks for closed windows in the whole overview, and among this many of the others.
_CHECKS = 40
_STREAM_INTERVAL_S = 5.0
_LAST_REFRESH_S = 5.0


@dataclass
class _Page:
    """An environment, and what the sink has of it."""

    runs: Sequence[Run] = ()  # those that it shows
    build: Callable[[], Windows] = dict
    sent: dict[str, int] = field(default_factory=dict)  # a hash of each window
    version: object = None  # of the runs, when it was sent
    sent_at: float = -math.inf
    is_awaited: bool = False  # whether someone has opened it, and it is blank


class Dashboard:
    """Shows a sweep in the Visdom environment `env`, and its metrics and runs in further ones."""

    def __init__(self, view: SweepView, sink: Sink, env: str) -> None:
        self._view, self._sink, self._env = view, sink, env_name(env)
        self._overview = _Page()
        self._others: dict[str, _Page] = {}
        self._unchecked: list[tuple[str, str]] = []
        self._drawn: set[Run] = set()  # the runs whose curves are worth keeping in memory
        self._pages: Pages | None = None
        self._run_envs: dict[str, Run] = {}

    def refresh(self) -> None:
        """Reads the folder, and publishes it. If it has nothing to show, the page says why."""
        try:
            self._view.refresh()
        except LaunchError as error:
            self._forget_closed_windows()
            self._close_other_pages(set(self._others))
            self._send(self._env, self._overview, notice(str(error)))
            self._overview.version = None
            self._sink.flush()
            raise
        self.publish()

    def publish(self) -> None:
        self._forget_closed_windows()
        runs = self._view.runs
        version = _version(runs), [each.ending() for each in searches_in([runs[0].path.parent])]
        if version != self._overview.version:
            pages = self._pages = Pages(self._view, self._env, self._pages)
            is_one_run = [run.path for run in runs] == self._view.folders[:1]
            windows = pages.run(runs[0]) if is_one_run else pages.overview()
            self._send(self._env, self._overview, windows)
            self._overview.version = version
            self._run_envs = {} if is_one_run else {pages.run_env(run): run for run in runs}
            self._drawn = {run for own in pages.drawn.values() for run in own}
        if self._pages and self._run_envs:
            self._list_other_pages(self._pages)
        self._send_other_pages()
        for run in set(runs) - self._drawn:
            run.curves.release()
        self._sink.flush()

    def _forget_closed_windows(self) -> None:
        pages = {self._env: self._overview, **self._others}
        closed = [(self._env, n) for n in self._overview.sent if not self._sink.has(self._env, n)]
        if closed and len(closed) == len(self._overview.sent):  # the server has restarted
            self._overview, self._others, self._unchecked = _Page(), {}, []
            return
        if not self._unchecked:
            self._unchecked = [(env, n) for env, page in self._others.items() for n in page.sent]
        turn, self._unchecked = self._unchecked[:_CHECKS], self._unchecked[_CHECKS:]
        closed += [(env, n) for env, n in turn if env in pages and not self._sink.has(env, n)]
        for env, name in closed:
            pages[env].sent.pop(name, None)
            pages[env].version = None

    def _list_other_pages(self, pages: Pages) -> None:
        wanted = {}
        for task, runs in pages.drawn.items():
            wanted[pages.metrics_env(task)] = runs, partial(pages.metrics, task)
        opened = self._sink.envs()
        for place, (env, run) in enumerate(self._run_envs.items()):
            if place < _RUN_PAGES or env in opened:
                wanted[env] = [run], partial(pages.run, run)
        self._close_other_pages(self._others.keys() - wanted.keys())
        for env, content in wanted.items():
            page = self._others.setdefault(env, _Page())
            page.runs, page.build = content
            page.is_awaited = env in opened and not page.sent

    def _close_other_pages(self, envs: set[str]) -> None:
        for env in envs:
            if self._others.pop(env).sent:
                self._sink.close(env, None)

    def _send_other_pages(self) -> None:
        deadline = time.monotonic() + _OTHER_PAGES_S
        turns = sorted(self._others.items(), key=lambda i: (not i[1].is_awaited, i[1].sent_at))
        for env, page in turns:
            if (now := time.monotonic()) > deadline:
                return
            is_early = now < page.sent_at + _OTHER_PAGE_INTERVAL_S
            if is_early and any(run.state is State.RUNNING for run in page.runs):
                continue
            if (version := _version(page.runs)) != page.version:
                self._send(env, page, page.build())
                page.version, page.sent_at = version, now

    def _send(self, env: str, page: _Page, windows: Windows) -> None:
        for name in page.sent.keys() - windows.keys():
            self._sink.close(env, name)
            del page.sent[name]
        for place, name in enumerate(windows):
            window = placed(windows[name], f"{env}/{name}", place)
            if page.sent.get(name) != (content := hash(repr(window))):
                self._sink.send(env, name, window)
                page.sent[name] = content


class Stream:
    """A context manager that streams one run from a background thread.

    After an error it warns once and keeps trying. Everything is sent from the run's files, so a
    server that starts late misses nothing.
    """

    def __init__(self, run_dir: Path, sinks: Sequence[Sink], env: str) -> None:
        view = SweepView(run_dir, from_within=True)
        self._dashboards = [Dashboard(view, sink, env) for sink in sinks]
        self._ending, self._has_warned = threading.Event(), False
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
                    dashboard.refresh()
                except (OSError, LaunchError) as error:
                    self._warn(str(error).rstrip("."))
            if is_last:
                return
            self._ending.wait(_STREAM_INTERVAL_S)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(f"{cause}. Training continues, and `{PROGRAM} monitor` can show it later.")


def _version(runs: Sequence[Run]) -> object:
    # A video may appear after the line of its evaluation, but only while its run goes on.
    videos = sum(len(run.videos()) for run in runs if run.state is State.RUNNING)
    return hash(tuple((id(run), run.changes) for run in runs)), videos
