"""Watches a run's metrics from a thread, and stops the run when successive halving says so."""

import os
import signal
import threading
import time
from typing import Self

from hucc_launch.common.files import read_tail
from hucc_launch.folders.metrics import FILE_NAME, last_row
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.search.successive_halving import PRUNE, SuccessiveHalving

_POLL_S = 0.05
# A decision reads the whole cohort's files, so decisions take at most this fraction of the time.
_DECIDING_SHARE = 0.01


class PruningMonitor:
    """Stops a run that is pruned or must yield. It does nothing if pruning is off."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._halving = SuccessiveHalving(run) if run.record().get("pruning") else None
        self._decision: str | None = None
        self._ended = threading.Event()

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
            threading.Thread(target=self._watch, args=(self._halving,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()

    def _watch(self, halving: SuccessiveHalving) -> None:
        pause = _POLL_S
        while not self._ended.wait(pause):
            step = last_row(read_tail(self._run.path / FILE_NAME, 4096), "step").get("step", 0)
            start = time.thread_time()
            if step >= halving.next_rung and (decision := halving.decide()):
                self._decision = decision
                if not self._ended.is_set():
                    os.kill(os.getpid(), signal.SIGTERM)
                return
            pause = max(_POLL_S, (time.thread_time() - start) / _DECIDING_SHARE)
