"""Lets the core collect a rollout and gather its minibatches, without Python in between."""

import math
from typing import TYPE_CHECKING

from hucc import _native
from hucc.capture.trace import tensor_bytes
from hucc.training.experience.source import Buffers, Feeder, publisher_of

if TYPE_CHECKING:
    from hucc.training.experience.rollout_source import RolloutSource


class RolloutFeeder(Feeder):
    """Python starts the first rollout, since the model may have been edited since the last one."""

    def __init__(self, source: "RolloutSource", buffers: Buffers, lockstep: bool) -> None:
        self._source, self._buffers, self._lockstep = source, buffers, lockstep
        self._publisher: _native.Publisher | None = None
        self._targets: object = None  # those that `native` reads

    def prepare(self, updates: int, most: int, computes_targets: bool) -> int:
        source = self._source
        source.actors.check()
        if self._lockstep and not source.rollout.await_full(0):
            return 0
        if not (self._publisher or source.rollout.is_started):
            source.start_rollout()
            self._publisher, self._targets = publisher_of(source.actors.weights), None
        # The core can only overwrite targets that exist.
        if not (computes_targets and source.minibatches.targets) and not source.await_targets():
            return 0
        if self._targets is not source.minibatches.targets:
            self._open()
        return min(most, source.rollout.updates_left)

    def _open(self) -> None:
        source, data = self._source, self._buffers.data
        self._targets, fields = source.minibatches.targets, []
        for name, target in data.items():
            values, axis = source.minibatches.column(name)
            planes = math.prod(target.shape[:axis])
            fields.append((tensor_bytes(target), tensor_bytes(values), planes))
        valid, weights = [*data].index("valid"), tensor_bytes(self._buffers.weights)
        self.native = _native.RolloutFeeder(self._publisher, fields, valid, weights, source.rollout)
