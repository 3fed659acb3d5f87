"""Batches on their way from the replay to the learner."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import torch
from torch import Tensor

from hucc import _native
from hucc.abandoning import abandon_when
from hucc.acting.inference import Tensors
from hucc.acting.pool import POLL_S
from hucc.agents.base import Learner
from hucc.copies import Download, SideStream, upload
from hucc.devices import is_gpu, prepare_thread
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
    """With `overlaps`, the copy to a GPU and the learner's `prepare` run one batch ahead, on a
    thread, and priorities come back from a GPU one update late. Neither is in a checkpoint, so
    lockstep does without."""

    def __init__(
        self, learner: Learner, replay: _native.Replay, device: torch.device, overlaps: bool
    ) -> None:
        self._prepare, self._replay, self._device = learner.prepare, replay, device
        self._overlaps = overlaps and (self._prepare is not None or is_gpu(device))
        self._defers = overlaps and is_gpu(device)
        self._stream = SideStream(device)
        self._returning: tuple[Array, Download] | None = None
        self._thread = ThreadPoolExecutor(1, "prepare", prepare_thread, (device,))
        self._closed = False
        self._ahead: Future[Lesson] | None = None

    @property
    def is_busy(self) -> bool:
        return self._ahead is not None and not self._ahead.done()

    def ready(self, batch: Batch) -> Lesson:
        data = upload(batch.data, self._device)
        own = {"weights": batch.weights}
        if self._prepare:
            own["ages"] = self._replay.inserted - batch.ids
        weights, *ages = upload(own, self._device).values()
        if self._prepare:
            self._stream.catch_up()
            with abandon_when(lambda: self._closed):
                data = self._prepare(data, *ages)
        return Lesson(data, weights, batch.ids)

    def _ready_aside(self, batch: Batch) -> Lesson:
        with self._stream.entered():
            lesson = self.ready(batch)
        self._stream.hand_over(lesson.weights, *lesson.data.values())
        return lesson

    def fetch_priorities(self, ids: Array, priorities: Tensor) -> tuple[Array, Array] | None:
        """Ids and their priorities on the host: these, or those of the update before."""
        if not self._defers:
            return ids, priorities.float().numpy(force=True)
        due, self._returning = self._returning, (ids, Download({"priorities": priorities}))
        return due and (due[0], due[1].result()["priorities"].float().numpy())

    def exchange(self, batch: Batch | None) -> Lesson | None:
        """Takes a batch, if one is due, and gives one that is ready. Not while it is busy."""
        if not self._overlaps:
            return self.ready(batch) if batch else None
        lesson = self._ahead.result() if self._ahead else None
        self._ahead = self._thread.submit(self._ready_aside, batch) if batch else None
        return lesson

    def wait(self) -> None:
        """For a moment, or until it is no longer busy."""
        wait([self._ahead] if self._ahead else [], POLL_S)

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()
