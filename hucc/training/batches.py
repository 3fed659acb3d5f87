"""Carries batches from the experience source to the learner's update."""

from hucc.training.experience.source import ExperienceSource
from hucc.training.metrics.timing import Stages
from hucc.training.prefetcher import DeviceBatch, Prefetcher
from hucc.training.ranks.sync import RankSync


class BatchSupply:
    """Takes batches from the source, through the prefetcher.

    Attributes:
        held: A batch that is waiting until every rank has one, because all ranks update together.
    """

    def __init__(
        self, source: ExperienceSource, prefetcher: Prefetcher, sync: RankSync, stages: Stages
    ) -> None:
        self._source, self._prefetcher, self._sync, self._stages = source, prefetcher, sync, stages
        self.held: DeviceBatch | None = None

    def next(self, is_final: bool) -> DeviceBatch | None:
        """Returns the batch for the next update, or None after a short wait if none is ready.

        `is_final` says that all steps have been taken, and only `final_updates` are left.
        """
        self.held = self.held or self._fetch(is_final)
        if not self._sync.all_ready(self.held is not None):
            return None
        batch, self.held = self.held, None
        return batch

    def _fetch(self, is_final: bool) -> DeviceBatch | None:
        if self._prefetcher.is_busy:
            with self._stages.timing("learner"):
                self._prefetcher.wait(
                    should_cancel=lambda: True
                )  # waits for one poll interval at most
            return None
        batch = self._source.next_batch(self._sync.has_stop_timed_out, is_final)
        with self._stages.timing("learner"):
            return self._prefetcher.exchange(batch)
