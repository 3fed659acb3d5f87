"""Watches a run's metrics from a thread, and stops the run when successive halving says so."""

import os
import signal
import threading
from pathlib import Path
from typing import Self

from hucc_launch.folders import metrics
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.search.successive_halving import PRUNE, SuccessiveHalving

# While it waits for other runs' scores, a run looks less and less often.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 10.0
# This is how often the file is checked, if the metrics are not written by this process.
_FILE_POLL_S = 1.0


class PruningMonitor:
    """Stops a run that is pruned or must yield. It does nothing if pruning is off."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._halving = SuccessiveHalving(run) if run.record().get("pruning") else None
        self._decision: str | None = None
        self._has_ended, self._woken = False, threading.Event()
        self._step: float = 0  # of the latest score
        self._hears_writes = False
        self._file_size = 0

    def stops_before_start(self) -> bool:
        """Whether the run is pruned or must yield before it even starts. If so, records that."""
        if self._halving and (decision := self._halving.decide()):
            self._decision = decision
            self.record()
        return self._decision is not None

    def record(self) -> None:
        """Records the decision once the run has stopped. The caller must hold the run's lock."""
        if self._decision == PRUNE:
            print("Pruned: its config is not among the best. Its checkpoint is kept.", flush=True)
            self._run.update(state="pruned")
        elif self._decision:
            self._run.update(state="preempted", yielded=True)

    def __enter__(self) -> Self:
        if self._halving:
            metrics.listeners.append(self._on_row)
            threading.Thread(target=self._watch, args=(self._halving,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        self._woken.set()

    def _on_row(self, run_dir: Path, row: metrics.Row) -> None:
        assert self._halving
        if run_dir.name != self._run.path.name:
            return
        self._hears_writes = True
        if self._halving.metric in row:
            self._reach(self._halving, row["step"])

    def _reach(self, halving: SuccessiveHalving, step: float) -> None:
        before, self._step = self._step, step
        if any(before < rung <= step for rung in halving.rungs):
            self._woken.set()

    def _watch(self, halving: SuccessiveHalving) -> None:
        pause = _FIRST_PAUSE_S
        while True:
            is_undecided = self._step >= halving.next_rung
            if self._woken.wait(pause if is_undecided else _FILE_POLL_S):
                self._woken.clear()
                pause = _FIRST_PAUSE_S
            if self._has_ended:
                return
            if not self._hears_writes:
                self._read_step(halving)
            if self._step >= halving.next_rung and (decision := halving.decide(self._step)):
                self._decision = decision
                if not self._has_ended:
                    os.kill(os.getpid(), signal.SIGTERM)
                return
            pause = min(1.5 * pause, _LONGEST_PAUSE_S)

    def _read_step(self, halving: SuccessiveHalving) -> None:
        try:
            size = (self._run.path / metrics.FILE_NAME).stat().st_size
        except OSError:
            return
        if size != self._file_size and halving.metric:
            self._file_size = size
            self._reach(halving, metrics.last_row(self._run.path, halving.metric).get("step", 0))
