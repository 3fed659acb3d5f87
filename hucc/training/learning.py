"""Learns from the experience source: many updates in the core if it can, and otherwise one."""

from hucc.training.metrics.tracker import MetricsTracker
from hucc.training.model_edits import follow_model_edits
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.ranks.sync import RankSync
from hucc.training.updates.updater import Engine, Updater


class Learning:
    """Carries batches from the source to the updater, and the results back.

    Attributes:
        held: A batch that is waiting until every rank has one, because all ranks update together.
    """

    def __init__(
        self, setup: TrainingSetup, updater: Updater, sync: RankSync, metrics: MetricsTracker
    ) -> None:
        self._setup, self._source, self._prefetcher = setup, setup.source, setup.prefetcher
        self._updater, self._sync, self._metrics = updater, sync, metrics
        self.held: DeviceBatch | None = None

    def learn(self, max_steps: int | None) -> int:
        """Makes updates for a short time, and returns how many, which may be none.

        Args:
            max_steps: It stops once the source has taken this many steps. None says that all steps
                have been taken, and asks for one of the `final_updates`.
        """
        self._setup.clock.advance_to(self._sync.steps)
        self._source.resume()
        updates = self._metrics.counters.updates
        if not self._source.stores:  # a rollout must come from the weights that learn from it
            self._do_periodic_work()
        if max_steps is not None and (burst := self._updater.burst(updates, max_steps)):
            self._metrics.count_burst(burst)
            self._source.note_burst(updates + len(burst.ids))
            return len(burst.ids)
        self.held = self.held or self._fetch(is_final=max_steps is None)
        if not (self._are_all_ready() and self.held):
            return 0
        if self._do_periodic_work():
            self._are_all_ready()  # a record may no longer serve
        batch, self.held = self.held, None
        with self._metrics.stages.timing("learner"):
            self._update(batch, updates)
        return 1

    def _do_periodic_work(self) -> bool:
        """Returns whether any was due. Nothing may evaluate between this and the next update."""
        updates = self._metrics.counters.updates
        if is_due := self._setup.has_periodic_work(updates):
            with self._metrics.stages.timing("learner"):
                self._setup.do_periodic_work(updates)
                follow_model_edits(self._setup, updates)
        return is_due

    def _are_all_ready(self) -> bool:
        """Ranks must round alike, so all of them make an update in the same way."""
        sync, updater = self._sync, self._updater
        if sync.ranks.count == 1:
            return self.held is not None
        engine = updater.engine_for(self.held) if self.held else Engine.RECORD
        if are_ready := sync.all_gather(self.held is not None, engine=engine):
            updater.follow(Engine(sync.engine))
        return are_ready

    def _fetch(self, is_final: bool) -> DeviceBatch | None:
        """Returns the batch for the next update, or None after a short wait if none is ready."""
        stages = self._metrics.stages
        if self._prefetcher.is_busy:
            with stages.timing("learner"):
                self._prefetcher.wait(should_cancel=lambda: True)  # for one poll interval at most
            return None
        batch = self._source.next_batch(self._sync.has_stop_timed_out, is_final)
        if batch and self._sync.ranks.count == 1 and not self._source.works_ahead:
            self._do_periodic_work()  # its update follows at once, so `prepare` can see the result
        with stages.timing("learner"):
            return self._prefetcher.exchange(batch)

    def _update(self, batch: DeviceBatch, updates: int) -> None:
        metrics, update = self._metrics, self._updater.update(batch, updates)
        metrics.count_update(update, batch.ids)
        try:
            self._source.feedback(batch.ids, update, updates + 1)
        except ValueError:
            metrics.check_updates()  # a bad priority usually means that training has diverged
            raise
        if self._source.offer_weights(updates + 1):
            metrics.note_new_weights()
