"""Batches on their way from the replay to the learner."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import torch
from torch import Tensor

from hucc import _native
from hucc.abandoning import abandon_when
from hucc.actors import POLL_S
from hucc.agents.base import Learner
from hucc.devices import adopt_thread_limit
from hucc.inference import Tensors, to_tensors
from hucc.replay.batch import Batch
from hucc.spaces import Array


class Lesson(NamedTuple):
    """A batch on the learner's device, ready for an update."""

    data: Tensors
    weights: Tensor
    ids: Array

    def to(self, device: torch.device) -> "Lesson":
        data = {name: rows.to(device) for name, rows in self.data.items()}
        return Lesson(data, self.weights.to(device), self.ids)


class Feed:
    """With `overlaps`, the learner's `prepare` runs one batch ahead, on a thread. That batch is in
    no checkpoint, so lockstep does without."""

    def __init__(
        self, learner: Learner, replay: _native.Replay, device: torch.device, overlaps: bool
    ) -> None:
        self._prepare, self._replay, self._device = learner.prepare, replay, device
        self._overlaps = overlaps and self._prepare is not None
        self._thread = ThreadPoolExecutor(1, "prepare", adopt_thread_limit)
        self._closed = False
        self._ahead: Future[Lesson] | None = None

    @property
    def is_busy(self) -> bool:
        return self._ahead is not None and not self._ahead.done()

    def ready(self, batch: Batch) -> Lesson:
        data = to_tensors(batch.data, self._device)
        if self._prepare:
            ages = torch.from_numpy(self._replay.inserted - batch.ids).to(self._device)
            with abandon_when(lambda: self._closed):
                data = self._prepare(data, ages)
        return Lesson(data, torch.from_numpy(batch.weights).to(self._device), batch.ids)

    def exchange(self, batch: Batch | None) -> Lesson | None:
        """Takes a batch, if one is due, and gives one that is ready. Not while it is busy."""
        if not self._overlaps:
            return self.ready(batch) if batch else None
        lesson = self._ahead.result() if self._ahead else None
        self._ahead = self._thread.submit(self.ready, batch) if batch else None
        return lesson

    def wait(self) -> None:
        """For a moment, or until it is no longer busy."""
        wait([self._ahead] if self._ahead else [], POLL_S)

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()
