"""Keeps a run's ranks in step, so that all of them take the same decisions."""

import time
from collections.abc import Callable
from typing import TypeVar

from hucc.core.errors import ActorError
from hucc.training.experience.source import ExperienceSource, ShouldCancel
from hucc.training.metrics.counters import Counters
from hucc.training.parts import TrainingSetup
from hucc.training.ranks.group import Ranks
from hucc.training.ranks.statistics import SharedStatistics
from hucc_launch.common.signals import StopRequest

T = TypeVar("T")

# How long an actor may take to finish its step after a request to stop.
_STOP_TIMEOUT_S = 3.0


class RankSync:
    """The state of the whole run, as of the last all-gather. It is the same on every rank.

    With one rank, an all-gather only reads this process's own state.

    Attributes:
        steps: The environment steps of all ranks together.
        steps_by_rank: The environment steps of each rank.
        since_save_s: The seconds since the last checkpoint, by rank 0's clock.
        all_have_items: Whether every rank's source could give a batch.
        is_stopping: Whether any rank has been asked to stop.
        engine: The highest that any rank has given to the all-gather.
    """

    def __init__(
        self,
        ranks: Ranks,
        stop: StopRequest,
        source: ExperienceSource,
        counters: Counters,
        setup: TrainingSetup,
    ) -> None:
        self.ranks, self._stop, self._source, self._counters = ranks, stop, source, counters
        self.steps, self.steps_by_rank, self.since_save_s = 0, [0] * ranks.count, 0.0
        self.all_have_items = self.is_stopping = self._failure_is_known = False
        self._statistics = SharedStatistics(ranks, setup) if ranks.count > 1 else None
        self._last_updates: int | None = None  # as of the last all-gather
        self.engine = 0
        self.restart_save_timer()

    def restart_save_timer(self) -> None:
        self._last_save = time.monotonic()

    def all_gather(self, ready: bool = True, failed: bool = False, engine: int = 0) -> bool:
        """Updates the attributes, shares statistics, and returns whether every rank is `ready`.

        Every all-gather has the same form, so a rank can report a failure whatever the others are
        waiting for.

        Raises:
            ActorError: If another rank has `failed`.
        """
        source, since_save_s = self._source, time.monotonic() - self._last_save
        progress = source.steps, self._counters.time_s, since_save_s, source.has_items
        has_seen = bool(self._statistics and self._statistics.wrappers_have_changed)
        has_learnt = self._last_updates not in (None, self._counters.updates)
        self._last_updates = self._counters.updates
        own_flags = ready, failed, self._stop.signal or 0, has_seen, has_learnt, engine
        rows = self.ranks.all_gather((*progress, *own_flags))
        steps, times, since_save, have_items, *flags = zip(*rows, strict=True)
        are_ready, failures, signals, have_seen, have_learnt, engines = flags
        self.engine = int(max(engines))
        self.steps_by_rank = list(map(int, steps))
        self.steps, self.since_save_s = sum(self.steps_by_rank), since_save[0]
        self._counters.time_s = times[0]
        self.all_have_items, self.is_stopping = all(have_items), any(signals)
        if self.is_stopping:
            self._stop.take(int(max(signals)))
        if any(failures):
            self._failure_is_known = True
            if not failed:
                rank = failures.index(True)
                log = f"ranks/{rank}/train.log" if rank else "train.log"
                raise ActorError(f"rank {rank} failed. The cause is in {log}.")
        elif self._statistics:
            if any(have_seen):
                self._statistics.share_wrappers()
            if all(have_learnt):
                self._statistics.share_averages()
        return all(are_ready)

    def pause_sources(self) -> bool:
        """Pauses every rank's source. Returns False if a stop request timed out first."""
        return self.all_gather(self._source.pause(self.has_stop_timed_out))

    def on_first_rank(self, work: Callable[[ShouldCancel], T | None]) -> T | None:
        """Runs `work` on rank 0, and returns its result on every rank.

        `work` must poll the callback that it is given. Each call syncs with the waiting ranks, and
        returns True once the run has been asked to stop.
        """

        def should_cancel() -> bool:
            self.all_gather(ready=False)
            return self.is_stopping

        result = work(should_cancel) if self.ranks.is_first else None
        while not self.all_gather():
            pass
        return self.ranks.broadcast(result)

    def report_failure(self) -> None:
        """Tells the other ranks that this one has failed, unless a failure is already known."""
        if not self._failure_is_known:
            self.all_gather(failed=True)

    def has_stop_timed_out(self) -> bool:
        """Whether a request to stop has waited too long for an actor's step."""
        return self._stop.age_s > _STOP_TIMEOUT_S
