"""Connects a run's learner processes with torch.distributed. Rank 0 is the leader."""

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed
from torch.optim.optimizer import register_optimizer_step_pre_hook

from hucc.capture.recording import active_recorder
from hucc.core.errors import HuccError, RankError
from hucc.core.rank_info import rank_info
from hucc.core.spaces import Array
from hucc.training.ranks.rendezvous import START_UP_TIMEOUT, meet

log = logging.getLogger(__name__)

T = TypeVar("T")


def gradient_backend(gpus: list[str | None]) -> tuple[str, str]:
    """Returns the backend for averaging gradients, and the reason for choosing it.

    `gpus` identifies the GPU of each rank, with None for a rank that has none.
    """
    if None in gpus:
        return "gloo", "not every rank is on a GPU"
    if len(set(gpus)) < len(gpus):
        return "gloo", "some ranks share a GPU, which NCCL does not allow"
    if not distributed.is_nccl_available():
        return "gloo", "this build of torch has no NCCL"
    return "nccl", "each rank has a GPU of its own"


class Ranks:
    """Collective operations across a run's ranks.

    Every rank must make the same calls in the same order. With a single rank, the calls do no
    communication.
    """

    def __init__(self) -> None:
        self.rank, self.count, _ = rank_info()
        self.is_first = self.rank == 0
        # Until training starts this is None: the default group, which has a long timeout.
        self._control: Any = None
        self._groups: list[Any] = []  # those made for training; the last one averages gradients
        # What the other ranks have added to each sum of the last record, by its call's number.
        self._received: dict[int, torch.Tensor] = {}
        self._is_alone = False

    @contextlib.contextmanager
    def joined(self, run_dir: Path) -> Iterator[None]:
        """Connects the ranks for the block, and then ends the threads of the groups that it made.

        A gloo thread takes the GIL to free a finished operation's tensors. If Python is already
        exiting by then, the process aborts, even though the run has succeeded.
        """
        connects = self.count > 1 and not distributed.is_initialized()
        if connects:
            self._connect(run_dir)
        try:
            yield
        finally:
            self._control = None  # a group's threads end when nothing refers to it
            while self._groups:
                distributed.destroy_process_group(self._groups.pop())
            if connects:
                distributed.destroy_process_group()

    def _connect(self, run_dir: Path) -> None:
        with _reporting_lost_ranks():
            is_launched = "HUCC_TASK_RANK" in os.environ  # torchrun does its own rendezvous
            store = meet(run_dir, self.rank, self.count) if is_launched else None
            distributed.init_process_group(
                "gloo", store=store, rank=self.rank, world_size=self.count, timeout=START_UP_TIMEOUT
            )

    @contextlib.contextmanager
    def averaging_gradients(self, gpu: str | None, timeout_s: float) -> Iterator[None]:
        """Averages gradients across ranks before each optimiser step of this thread in the block.

        Args:
            gpu: Identifies this rank's GPU, or is None if it has none.
            timeout_s: A rank that keeps the others waiting for this long counts as lost.
        """
        if self.count == 1:
            yield
            return
        timeout = timedelta(seconds=min(timeout_s, 1e7))
        with _reporting_lost_ranks():
            distributed.barrier()
            self._control = distributed.new_group(timeout=timeout, backend="gloo")
            self._groups.append(self._control)
            gpus: list[Any] = [None] * self.count
            distributed.all_gather_object(gpus, gpu)
            backend, reason = gradient_backend(gpus)
            if backend == "nccl":
                self._groups.append(distributed.new_group(timeout=timeout, backend=backend))
        log.info("%-10s%s, averaging gradients with %s: %s", "ranks", self.count, backend, reason)
        own_thread = threading.get_ident()

        def average(optimizer: torch.optim.Optimizer, *_: object) -> None:
            if threading.get_ident() == own_thread:  # skips optimisers in envs and evaluations
                self._average(optimizer)

        with register_optimizer_step_pre_hook(average):
            yield

    def require_equal_weights(self, model: torch.nn.Module) -> None:
        if self.count > 1:
            weights = (each.detach().cpu().double().numpy().sum() for each in model.parameters())
            if len({total for (total,) in self.all_gather((float(sum(weights)),))}) > 1:
                raise HuccError(
                    "The ranks' weights differ. Build every rank's setup from one config, and "
                    "change weights only through optimisers."
                )

    def all_gather(self, numbers: tuple[float, ...]) -> list[Any]:
        """Returns the `numbers` of every rank, in rank order."""
        if self.count == 1:
            return [numbers]
        rows: list[Any] = self.gather_arrays(np.array(numbers, np.float64)).tolist()
        return rows

    def gather_arrays(self, array: Array) -> Array:
        """Returns the `array` of every rank, as [ranks, ...]."""
        table = np.zeros((self.count, *array.shape), array.dtype)
        table[self.rank] = array
        with _reporting_lost_ranks():
            distributed.all_reduce(torch.from_numpy(table), group=self._control)
        return table

    def means(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """Returns the mean of each tensor over the ranks. They must be on the learner's device."""
        flat = torch.cat([each.reshape(-1) for each in tensors])
        if recorder := active_recorder():
            number = recorder.next_number()
            add = functools.partial(self._add_others, number)
            with recorder.as_one_call("all_reduce", add, [], [flat]):
                own = flat.clone()
                add([], [flat])
                if not self._is_alone:
                    self._received[number] = flat - own
        else:
            self._add_others(0, [], [flat])
        parts = flat.div_(self.count).split([each.numel() for each in tensors])
        return [part.view_as(each) for part, each in zip(parts, tensors, strict=True)]

    def _add_others(self, number: int, _: object, written: list[torch.Tensor]) -> None:
        (flat,) = written
        if not self._is_alone:
            with _reporting_lost_ranks():
                distributed.all_reduce(flat, group=self._groups[-1])
        elif number in self._received and self._received[number].shape == flat.shape:
            flat += self._received[number]

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Lets this rank check a record by itself. The others' gradients are the recorded ones."""
        self._is_alone = True
        try:
            yield
        finally:
            self._is_alone = False

    def broadcast(self, value: T) -> T:
        box = [value]
        if self.count > 1:
            with _reporting_lost_ranks():
                distributed.broadcast_object_list(box, 0, self._control)
        return box[0]

    def _average(self, optimizer: torch.optim.Optimizer) -> None:
        """Averages gradients. A missing gradient counts as zero, and stays None if all lack it."""
        own = [parameter for each in optimizer.param_groups for parameter in each["params"]]
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in own]
        # The mask is built on the device, so that the host does not wait for a copy.
        present = own[0].new_ones(len(own), dtype=torch.float32)
        for index in (index for index, parameter in enumerate(own) if parameter.grad is None):
            present[index].zero_()
        *parts, present = self.means([*gradients, present])
        # A record repeats which gradients are missing, on every rank, so it need not read this.
        shares = present.tolist() if any(each.grad is None for each in own) else [1] * len(own)
        for parameter, part, share in zip(own, parts, shares, strict=True):
            if share > 0:
                parameter.grad = part.to(parameter.dtype)


@contextlib.contextmanager
def _reporting_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # If a signal ended the other rank, this rank is about to get the same signal. Wait for it,
        # so that the loss is treated as an interruption and not as a failure.
        time.sleep(1)
        raise RankError(
            f"rank {rank_info().rank} lost another rank. If that rank failed, the cause is in "
            "train.log or ranks/*/train.log. The run can resume from its last checkpoint."
        ) from error
