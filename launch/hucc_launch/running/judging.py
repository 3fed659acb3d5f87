"""Watches a run's metrics from a thread, and stops the run if its strategy's judge says so."""

import contextlib
import os
import signal
import threading
from pathlib import Path
from typing import Self

from hucc_launch.common.errors import one_line
from hucc_launch.folders import metrics
from hucc_launch.folders.record import Event, Record, cause_in
from hucc_launch.search.strategy import Judge, Verdict

# While it waits for other runs' scores, a run looks less and less often.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 10.0
# This is how often the file is checked, if the metrics are not written by this process.
_FILE_POLL_S = 1.0


class Judging:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._path = judge, judge.run.path
        self._deciding = threading.Lock()
        self.verdict = judge.decide()  # a run may be stopped before it even starts
        self._has_ended, self._woken = False, threading.Event()
        self._step: float = 0  # of the latest score
        self._hears_writes = False
        self._file_size = 0

    def apply_verdict(self, record: Record) -> None:
        """Changes the record of the run, which has stopped."""
        if self.verdict is Verdict.PRUNE:
            print(f"Pruned: {self._judge.why_pruned}. Its checkpoint is kept.", flush=True)
            record.apply(Event.PRUNE)
        elif self.verdict is Verdict.PAUSE:
            try:
                self._judge.after_pause()
            except OSError as error:
                record.apply(Event.FAIL, message := one_line(error), cause_in(message))
            else:
                record.apply(Event.STOP)
                record.yielded = True

    def __enter__(self) -> Self:
        metrics.listeners.append(self._on_row)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        self._woken.set()

    def _on_row(self, run_dir: Path, row: metrics.Row) -> None:
        if run_dir.name == self._path.name:
            self._hears_writes = True
            self._judge.note_step(row["step"])
            if self._judge.metric in row:
                self._reach(row["step"])

    def _reach(self, step: float) -> None:
        before, self._step = self._step, step
        if any(before < rung <= step for rung in self._judge.rungs):
            if self._judge.decides_at_once:
                self._decide()
            self._woken.set()

    def _decide(self) -> None:
        with self._deciding:
            if not self.verdict and (verdict := self._judge.decide(self._step)):
                self.verdict = verdict
                if not self._has_ended:
                    os.kill(os.getpid(), signal.SIGTERM)

    def _watch(self) -> None:
        pause = _FIRST_PAUSE_S
        while not self.verdict:
            if self._woken.wait(pause if self._step >= self._judge.next_rung else _FILE_POLL_S):
                self._woken.clear()
                pause = _FIRST_PAUSE_S
            if self._has_ended:
                return
            with contextlib.suppress(OSError):  # the files may be readable the next time
                if not self._hears_writes:
                    self._read_step()
                if self._step >= self._judge.next_rung:
                    self._decide()
            pause = min(1.5 * pause, _LONGEST_PAUSE_S)

    def _read_step(self) -> None:
        size = (self._path / metrics.FILE_NAME).stat().st_size
        if size != self._file_size and (metric := self._judge.metric):
            self._file_size = size
            self._reach(metrics.last_row(self._path, metric).get("step", 0))
