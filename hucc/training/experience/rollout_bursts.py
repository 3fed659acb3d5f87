"""Runs a captured update on a rollout's minibatches, without torch in between."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hucc.core.spaces import Array
from hucc.training.experience.source import BurstLog, Bursts, UpdateMemory

if TYPE_CHECKING:
    from hucc.training.experience.rollout_source import RolloutSource


class RolloutBursts(Bursts):
    """Gathers each minibatch straight into the memory of a captured update.

    With `waits`, a burst also waits a moment for the actors to complete a rollout.
    """

    def __init__(
        self, source: "RolloutSource", update: UpdateMemory, rows: int, waits: bool
    ) -> None:
        self._source, self._program, self._waits = source, update.program, waits
        self._fields = {name: tensor.numpy() for name, tensor in update.data.items()}
        self._weights, self._means = update.weights.numpy(), update.metrics.numpy()
        self._feeds = [(to, values.reshape(rows, -1)) for to, values in update.feeds if len(to)]
        self._metrics = np.zeros((rows, len(self._means)), np.float32)
        self._ids: list[Array] = []
        self._seconds = 0.0

    def limit(self, most: int) -> int:
        self._ids, self._seconds = [], 0.0
        if self._waits:
            self._source.await_minibatches()
        return min(most, self._source.updates_ready)

    def run(self, updates: int, max_updates: int, max_steps: int, max_time_s: float) -> int:
        start, minibatches = time.monotonic(), self._source.await_minibatches()
        assert minibatches
        targets = minibatches.targets_in(self._fields)
        for row in range(max_updates):
            self._ids.append(self._source.gather(targets))
            self._weights[...] = self._fields["valid"]
            for target, values in self._feeds:
                target[...] = values[row]
            self._program.run()
            self._metrics[row] = self._means
            self._source.advance()
        self._seconds += time.monotonic() - start
        return max_updates

    def log(self, names: Sequence[str], updates: int, made: int) -> BurstLog:
        source = self._source
        published = {made - 1: source.items_produced} if source.offer_weights(updates) else {}
        return BurstLog(names, self._metrics[:made], np.stack(self._ids), published, self._seconds)
