"""Decides for each update whether torch makes it or a record does."""

import enum
import logging
import math
import time

from hucc.agents.learner import Update
from hucc.capture.guards import is_failed_guard
from hucc.capture.trace import NotCapturableError
from hucc.core.errors import ConfigError, RecordError
from hucc.training.experience.rollout_source import RolloutSource
from hucc.training.experience.source import ShouldCancel
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.ranks.group import Ranks
from hucc.training.ranks.sync import RankSync
from hucc.training.updates.capture import OTHER_RANK, Capture, Graph
from hucc.training.updates.cpu_graph import BurstLog, CpuGraph
from hucc.training.updates.inputs import has_layout_of, is_plain, load_inputs
from hucc.training.updates.obstacles import is_wasteful, obstacle_in_config, obstacle_in_objects
from hucc.training.updates.targets import Targets

log = logging.getLogger(__name__)

# A record is compared with torch once it has run for this many times as long as that last took.
_CHECK_INTERVAL = 100


class Engine(enum.IntEnum):
    """What makes an update. All ranks take the highest that any of them needs."""

    RECORD = 0
    RECORDER = 1  # torch makes it while it is recorded, and then the new record makes it again
    TORCH = 2


class Updater:
    """Makes a setup's updates.

    An update is recorded while torch makes it for real. If all its code is hucc's, torch's or
    declared `capturable`, and two updates in a row have the same record, that record makes the next
    updates. The update is recorded again after a user's code has run.

    Args:
        setup: The run's parts.
        should_cancel: Ends a wait for the actors to pause.
        sync: Connects this rank to the others, if there are any.

    Attributes:
        uses_torch: Whether all further updates run in torch.
        captured_updates: How many a record has made without torch.
        refusal: What a recorded update did that made it so, if that is the reason.
    """

    def __init__(
        self,
        setup: TrainingSetup,
        should_cancel: ShouldCancel = lambda: False,
        sync: RankSync | None = None,
    ) -> None:
        self._setup, self._should_cancel = setup, should_cancel
        self._ranks = sync.ranks if sync else Ranks()
        self._sync = sync if self._ranks.count > 1 else None
        self._targets = Targets(setup, should_cancel)
        if isinstance(setup.source, RolloutSource):
            setup.source.targets_of = self._targets
        self._is_required = setup.config.learner.graph is True
        self.uses_torch = False
        self.refusal: str | None = None
        self._capture, self._user_code = Capture(setup, should_cancel, self._sync), setup.user_code
        self._until_check_s = math.inf  # of the record's running time
        self._unchecked = self._recordings = self.captured_updates = 0
        self._has_announced = self._must_record = False
        if obstacle := obstacle_in_config(setup.config, setup.device):
            self._use_torch(obstacle)

    def repeat_refusal(self, refusal: str | None) -> None:
        """Stays in torch if an earlier attempt at this run had a `refusal`."""
        if refusal and not self.uses_torch and not self._is_required:
            self.refusal = refusal
            self._use_torch(refusal)

    def _use_torch(self, reason: str) -> None:
        """Stops capturing for good. Raises ConfigError instead if `learner.graph` is true."""
        if self._is_required:
            raise ConfigError(
                f"learner.graph: the update cannot be captured, because {reason}. Change that, or "
                "set learner.graph=auto."
            )
        self.uses_torch = True
        self._user_code.has_run = True  # so that nothing watches for it any longer
        self._capture.inputs = self._capture.graph = None
        self._targets.use_torch()
        log.info("%-10sruns in torch, because %s.", "update", reason)

    def _graph_in_use(self) -> Graph | None:
        is_stale = self._user_code.has_run or self._must_record
        return self._capture.graph if self._capture.is_steady and not is_stale else None

    def engine_for(self, batch: DeviceBatch) -> Engine:
        """Returns what this rank needs for its next update."""
        inputs = self._capture.inputs
        if inputs and self._graph_in_use() and has_layout_of(batch, inputs):
            return Engine.RECORD
        if not self.uses_torch and (obstacle := self._obstacle(batch)):
            self._use_torch(obstacle)
        return Engine.TORCH if self.uses_torch else Engine.RECORDER

    def follow(self, engine: Engine) -> None:
        """Has the next update made as some rank needs it."""
        self._must_record = engine is Engine.RECORDER
        if engine is Engine.TORCH and not self.uses_torch:
            self._use_torch(OTHER_RANK)

    def update(self, batch: DeviceBatch, updates: int) -> Update:
        """Makes one update. `updates` counts the earlier ones."""
        # The first update creates the optimisers' state, so its record would be of no use.
        if self.uses_torch or not updates:
            return self._setup.learn(batch, updates)
        self._setup.do_periodic_work(updates)
        if self._capture.inputs and not has_layout_of(batch, self._capture.inputs):
            self._capture.inputs = self._capture.graph = None
        self._setup.set_learning_rates(updates)
        if graph := self._graph_in_use():
            start = time.monotonic()
            load_inputs(batch, self._capture.inputs)
            self._capture.rates.load()
            graph.run()
            self._count(1, time.monotonic() - start)
            update = graph.outputs.as_update()
        else:
            update = self._record(batch)
        return update

    def burst(self, updates: int, max_steps: int) -> BurstLog | None:
        """Lets the core take batches from the source and learn from them, for a short time.

        It stops early once the source has taken `max_steps` steps. Returns None if it cannot do
        this now, and the caller must fetch a batch and call `update`.
        """
        if self._sync or not isinstance(graph := self._graph_in_use(), CpuGraph):
            return None
        most = self._setup.updates_without_periodic_work(updates)
        if self._setup.config.replay.is_offline:  # each update is a step
            most = max_steps - updates if most is None else min(most, max_steps - updates)
        limit = graph.prepare_burst(updates, most, self._targets.native() is not None)
        if not limit or self._user_code.has_run:  # it may just have computed a rollout's targets
            return None
        try:
            burst = graph.burst(updates, limit, max_steps, self._targets.native())
        except ValueError as error:
            if not is_failed_guard(error):
                raise
            self._targets.note_burst(has_failed_guard=True)
            return None
        self._targets.note_burst(has_failed_guard=False)
        if made := len(burst.ids):
            self._count(made, burst.seconds)
            self._setup.set_learning_rates(updates + made - 1)  # for checkpoints, and for users
        return burst

    def _count(self, made: int, seconds: float) -> None:
        self._until_check_s -= seconds
        self._unchecked += made
        self.captured_updates += made

    @property
    def is_check_due(self) -> bool:
        return bool(self._unchecked) and self._until_check_s <= 0

    def check(self) -> None:
        """Compares the record with torch, if it has made updates since that was last done.

        It changes no result, but may leave the source paused.

        Raises:
            RecordError: If they differ.
        """
        if not (self._unchecked and (graph := self._graph_in_use())):
            return
        start = time.monotonic()
        with self._ranks.alone():
            difference = self._capture.rehearse(graph) or self._targets.rehearse()
        if difference:
            raise self._mismatch(difference)
        self._unchecked = 0
        self._schedule_check(start)

    def expect_user_code(self) -> None:
        """Says that a user's code is about to run, and so the update must be recorded again."""
        if self._has_declared_code():  # afterwards, a broken contract would look like its change
            self.check()
        self._user_code.has_run = True

    def _has_declared_code(self) -> bool:
        return bool(self._user_code.declared or self._targets.declared)

    def _schedule_check(self, start: float) -> None:
        self._until_check_s = (time.monotonic() - start) * _CHECK_INTERVAL

    def _mismatch(self, difference: str) -> RecordError:
        remedy = "Run it again with learner.graph=false"
        if self._has_declared_code():
            remedy = (
                "Code that is declared capturable must depend only on its batch and on tensors "
                "that change in place. Change it, or remove the declaration"
            )
        return RecordError(
            f"The captured update differs from torch's: {difference}. The last "
            f"{self._unchecked:,} updates may be wrong, and are not saved. {remedy}."
        )

    def _record(self, batch: DeviceBatch) -> Update:
        setup, start = self._setup, time.monotonic()
        if self.engine_for(batch) is Engine.TORCH:
            return setup.run_update(batch)
        follows_user_code = self._user_code.has_run
        recorded = self._capture.record(batch)
        self._user_code.note_recording(recorded.user_code)
        self._recordings, self._must_record = self._recordings + 1, False
        try:
            error = self._mismatch if self._unchecked else NotCapturableError
            graph = self._capture.adopt(recorded, follows_user_code, error)
        except NotCapturableError as refusal:
            self.refusal = str(refusal)
            self._use_torch(self.refusal)
            return recorded.outputs.as_update()
        self._unchecked = 0
        if self._capture.is_steady and not self._has_announced:
            log.info("%-10scaptured: %s", "update", graph.description)
            self._has_announced = True
            self._schedule_check(start)
        return graph.outputs.as_update()

    def _obstacle(self, batch: DeviceBatch) -> str | None:
        if not is_plain(batch):
            return "its batch is not a plain dict of tensors"
        if is_wasteful(self._setup.config, self._recordings, self.captured_updates):
            return "your code runs between updates so often that recording again would be slower"
        return obstacle_in_objects(self._setup)
