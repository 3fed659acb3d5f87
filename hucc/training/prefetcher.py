"""Moves batches to the learner's device, and runs the learner's `prepare` on them."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import torch
from torch import Tensor

from hucc.agents.learner import Learner
from hucc.capture.driver import allowing_capture
from hucc.core.cancellation import cancel_when
from hucc.core.devices import is_gpu, prepare_thread
from hucc.core.spaces import Array
from hucc.core.tensors import SideStream, Tensors, upload
from hucc.core.watchdog import POLL_S
from hucc.replay.batch import Batch
from hucc.training.experience.source import ExperienceSource, ShouldCancel


class DeviceBatch(NamedTuple):
    """A batch on the learner's device, ready for an update."""

    data: Tensors
    weights: Tensor  # importance weights, float32 [batch]
    ids: Array  # item ids, int64 [batch]

    def to(self, device: torch.device) -> "DeviceBatch":
        data = {name: rows.to(device) for name, rows in self.data.items()}
        return DeviceBatch(data, self.weights.to(device), self.ids)


class Prefetcher:
    """Uploads and prepares the next batch on a thread while the learner uses the current one.

    It works ahead only if the source allows it, and if there is a GPU upload or a `prepare` to
    overlap. Checkpoints omit a batch that is being prepared, so a deterministic run never works
    ahead.
    """

    def __init__(
        self,
        learner: Learner,
        source: ExperienceSource,
        device: torch.device,
        may_capture: bool = False,
    ) -> None:
        self._may_capture, self._reward_scale = may_capture, learner._reward_scale
        self._prepare, self._source, self._device = learner.prepare, source, device
        self._works_ahead = source.works_ahead and (self._prepare is not None or is_gpu(device))
        self._stream = SideStream(device)
        self._thread = ThreadPoolExecutor(1, "prepare", prepare_thread, (device,))
        self._closed = False
        self._ahead: Future[DeviceBatch] | None = None

    @property
    def is_busy(self) -> bool:
        return self._ahead is not None and not self._ahead.done()

    def load(self, batch: Batch | DeviceBatch) -> DeviceBatch:
        """Uploads and prepares a batch on the calling thread."""
        if isinstance(batch, DeviceBatch):
            data, weights = batch.data, batch.weights
        else:
            data = upload(batch.data, self._device)
            (weights,) = upload({"weights": batch.weights}, self._device).values()
        if self._reward_scale:
            data = data | {"reward": data["reward"] / self._reward_scale()}
        if self._prepare:
            ages = upload({"ages": self._source.ages(batch.ids)}, self._device)
            self._stream.wait_for_learner()
            with cancel_when(lambda: self._closed), allowing_capture(self._may_capture):
                data = self._prepare(data, ages["ages"])
        return DeviceBatch(data, weights, batch.ids)

    def exchange(self, batch: Batch | DeviceBatch | None) -> DeviceBatch | None:
        """Takes the source's next batch, if any, and returns a batch that is ready, if any.

        Call it only while the prefetcher is not busy.
        """
        if not self._works_ahead:
            return self.load(batch) if batch else None
        ready = self._ahead.result() if self._ahead else None
        self._ahead = self._thread.submit(self._load_on_side_stream, batch) if batch else None
        return ready

    def wait(self, should_cancel: ShouldCancel) -> bool:
        """Waits for the batch in progress. Returns False if it is cancelled."""
        while self._ahead and not wait([self._ahead], POLL_S).done:
            if should_cancel():
                return False
        return True

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()

    def _load_on_side_stream(self, batch: Batch | DeviceBatch) -> DeviceBatch:
        with self._stream.entered():
            loaded = self.load(batch)
        self._stream.record_learner_use(loaded.weights, *loaded.data.values())
        return loaded
