"""Watches a run's own metrics from a thread, and stops it when pruning says so."""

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
# Judging reads the whole cohort's files, so it gets at most this share of the time.
_JUDGING_SHARE = 0.01


class PruningMonitor:
    """Does nothing for a run that is in no cohort."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._judge = SuccessiveHalving(run) if run.record().get("pruning") else None
        self._decision: str | None = None
        self._ended = threading.Event()

    def ends_it_unstarted(self) -> bool:
        """So that a loser is not started again only to be told."""
        if self._judge and (decision := self._judge.decide()):
            self._decision = decision
            self.record()
        return self._decision is not None

    def record(self) -> None:
        """For the owner, once the run has stopped."""
        if self._decision == PRUNE:
            print("Pruned: its config is not among the best. Its checkpoint stays.", flush=True)
            self._run.update(state="pruned")
        elif self._decision:
            self._run.update(state="preempted", yielded=True)

    def __enter__(self) -> Self:
        if self._judge:
            threading.Thread(target=self._watch, args=(self._judge,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()

    def _watch(self, judge: SuccessiveHalving) -> None:
        pause = _POLL_S
        while not self._ended.wait(pause):
            step = last_row(read_tail(self._run.path / FILE_NAME, 4096), "step").get("step", 0)
            start = time.thread_time()
            if step >= judge.next_rung and (decision := judge.decide()):
                self._decision = decision
                if not self._ended.is_set():
                    os.kill(os.getpid(), signal.SIGTERM)
                return
            pause = max(_POLL_S, (time.thread_time() - start) / _JUDGING_SHARE)
