"""Decides for each update whether torch makes it or a record does."""

import logging
import time
from collections.abc import Sequence

from hucc.agents.base import Update
from hucc.capture.trace import NotCapturableError, Origin
from hucc.core.errors import ConfigError
from hucc.core.watchdog import POLL_S
from hucc.training.experience.source import BurstLog
from hucc.training.prefetcher import DeviceBatch
from hucc.training.setup import TrainingSetup
from hucc.training.updates import recording
from hucc.training.updates.cpu_graph import CpuGraph
from hucc.training.updates.cuda_graph import CudaGraph
from hucc.training.updates.obstacles import obstacle_in_config, obstacle_in_objects
from hucc.training.updates.rates import Rates

log = logging.getLogger(__name__)

# The updates that a record makes before it is checked, and the factor by which that number grows.
_FIRST_INTERVAL, _GROWTH = 250, 10
# The most updates in a row that are recorded without a record coming into use.
_MAX_ATTEMPTS = 6

Signature = Sequence[tuple[str, Origin]]


class Updater:
    """Makes a setup's updates.

    An update is recorded while torch makes it for real. If it changed no Python object, and two
    updates in a row have the same record, that record makes the next updates. It is dropped as soon
    as one of those objects changes, and is checked against a new recording at growing intervals.

    Attributes:
        uses_torch: Whether all further updates run in torch.
        captured_updates: How many a record has made without torch.
        refusal: What a recorded update did that made it so, if that is the reason.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self._learner = setup, setup.learner
        self.uses_torch = False
        self.refusal: str | None = None
        self._inputs: DeviceBatch | None = None
        self._recorded: recording.RecordedUpdate | None = None
        self._graph: CpuGraph | CudaGraph | None = None
        self._signature: Signature | None = None
        self._rates, self._next_check = Rates(setup), 0.0
        self._interval = self._unchecked = self._attempts = self.captured_updates = 0
        self._has_announced, self._last_changed = False, ""
        if obstacle := obstacle_in_config(setup.config, setup.device):
            self._use_torch(obstacle)

    def repeat_refusal(self, refusal: str | None) -> None:
        """Stays in torch if an earlier attempt at this run had a `refusal`."""
        if refusal and not self.uses_torch and self._setup.config.learner.graph is not True:
            self.refusal = refusal
            self._use_torch(refusal)

    def _use_torch(self, reason: str, level: int = logging.INFO) -> None:
        """Stops capturing for good. Raises ConfigError instead if `learner.graph` is true."""
        if self._setup.config.learner.graph is True:
            raise ConfigError(
                f"learner.graph: the update cannot be captured, because {reason}. Change that, or "
                "set learner.graph=auto."
            )
        self.uses_torch, self._inputs = True, None
        self._drop_record()
        log.log(level, "%-10sruns in torch, because %s.", "update", reason)

    def update(self, batch: DeviceBatch, updates: int) -> Update:
        """Makes one update. `updates` counts the earlier ones."""
        # The first update creates the optimisers' state, so its record would be of no use. A
        # deterministic run must still see whether it changes anything else, as a resumed run would.
        if self.uses_torch or not (updates or self._setup.config.deterministic):
            return self._setup.learn(batch, updates)
        if self._inputs and not recording.has_layout_of(batch, self._inputs):
            self._inputs = None
            self._drop_record("the fields or the shapes of its batches")
        if not (self._is_record_valid() and self._unchecked):
            return self._record(batch, updates)
        assert self._recorded
        assert self._graph
        recording.load_inputs(batch, self._inputs)
        self._rates.load(updates)
        self._graph.run()
        for each in self._recorded.trace.ticking:
            each.advance(1)
        self._count(updates, 1)
        return self._recorded.outputs.as_update()

    def burst(self, updates: int, max_steps: int) -> BurstLog | None:
        """Lets the core take batches from the source and learn from them, for a short time.

        It stops early once the source has taken `max_steps` steps. Returns None if it cannot do
        this now, and the caller must fetch a batch and call `update`.
        """
        graph = self._graph
        limit = graph.burst_limit(self._unchecked) if isinstance(graph, CpuGraph) else 0
        # Unless user code has run on this thread, a change can come only from another one, and a
        # delay as long as a burst is then no worse than the race.
        needs_check = self._setup.config.deterministic or time.monotonic() > self._next_check
        if not limit or (needs_check and not self._is_record_valid()):
            return None
        assert isinstance(graph, CpuGraph)
        made = graph.burst(updates, limit, max_steps)
        self._count(updates, len(made.ids))
        return made

    def expect_changes(self) -> None:
        """Says that user code, such as an evaluation, has run since the last update."""
        self._next_check = 0.0

    def _is_record_valid(self) -> bool:
        self._next_check = time.monotonic() + POLL_S
        if self._recorded and not (
            self._setup.learner is self._learner and self._recorded.state.is_unchanged()
        ):
            changed = (each.path for each in self._recorded.state.changes())
            self._drop_record(next(changed, "the learner"))
        return self._recorded is not None

    def _drop_record(self, changed: str = "") -> None:
        self._last_changed = changed
        self._recorded = self._graph = self._signature = None
        self._interval = self._unchecked = 0

    def _count(self, earlier: int, made: int) -> None:
        self._unchecked -= made
        self.captured_updates += made
        if made:
            self._attempts = 0
        if made and self._rates.groups and self._recorded:  # for checkpoints, and for users to read
            self._setup.set_learning_rates(earlier + made - 1)
            self._recorded.state.accept_changes(self._rates.dicts)

    def _record(self, batch: DeviceBatch, updates: int) -> Update:
        setup, self._learner = self._setup, self._setup.learner
        setup.set_learning_rates(updates)
        state = recording.snapshot(setup)
        obstacle = obstacle_in_objects(setup, state)
        if not recording.is_plain(batch):
            obstacle = "its batch is not a plain dict of tensors"
        if obstacle:
            self._use_torch(obstacle)
            return setup.learn(batch, updates)
        self._inputs = recording.load_inputs(batch, self._inputs)
        self._recorded = self._graph = None  # frees their memory first
        recorded = recording.record_update(setup, self._inputs, state)
        try:
            self._adopt(recorded, updates)
        except NotCapturableError as error:
            self.refusal = str(error)
            self._use_torch(self.refusal, logging.WARNING if self._interval else logging.INFO)
        for each in recorded.trace.ticking:
            each.advance(1)
        return recorded.outputs.as_update()

    def _adopt(self, recorded: recording.RecordedUpdate, updates: int) -> None:
        """Raises NotCapturableError if this update shows that no record should be used."""
        trace, changes = recorded.trace, recorded.state.changes()
        if changed := [each.path for each in changes if not each.in_optimizer]:
            raise NotCapturableError(f"it changes {changed[0]} in Python")
        if trace.refusal:
            raise NotCapturableError(trace.refusal)
        self._attempts += 1
        if self._attempts > _MAX_ATTEMPTS:
            raise NotCapturableError(f"something keeps changing: {self._last_changed}")
        if changes:  # an optimiser has just created its state
            return self._drop_record(changes[0].path)
        self._rates = Rates(self._setup)
        self._rates.substitute(recorded)
        self._rates.load(updates)
        earlier, signature = self._signature, trace.signature()
        if line := earlier and _first_difference(earlier, signature):
            self._last_changed = f"the operation at {line}"
        if self._interval and line:
            raise NotCapturableError(
                f"{line} no longer does what was recorded. Up to {self._interval:,} updates before "
                "this one may have followed the record. Rerun with learner.graph=false"
            )
        kind = CpuGraph if self._setup.device.type == "cpu" else CudaGraph
        self._graph = kind(self._setup, recorded, self._rates)
        self._recorded, self._signature = recorded, signature
        if earlier and not line:
            self._unchecked = self._interval = self._interval * _GROWTH or _FIRST_INTERVAL
            if not self._has_announced:
                log.info("%-10scaptured: %s", "update", self._graph.description)
            self._has_announced = True
        return None


def _first_difference(first: Signature, second: Signature) -> Origin | None:
    for (one, _), (other, origin) in zip(first, second, strict=False):
        if one != other:
            return origin
    return None if len(first) == len(second) else max(first, second, key=len)[-1][1]
