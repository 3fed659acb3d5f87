"""Copies between the host and a GPU that do not stall the GPU. On the CPU nothing is copied."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hucc.core.devices import gpu_module, is_gpu
from hucc.core.spaces import Arrays

Tensors = dict[str, Tensor]


def upload(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    """Returns the arrays as tensors on `device`.

    On the CPU, the tensors share memory with the arrays. For a GPU, the data is staged in torch's
    pool of pinned buffers, so the caller may modify the arrays as soon as this returns.
    """
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if device.type == "cpu":
        return tensors
    if not is_gpu(device):
        return {name: tensor.to(device) for name, tensor in tensors.items()}
    with gpu_module().device(device):  # pinning opens a context on the thread's current GPU
        return {name: t.pin_memory().to(device, non_blocking=True) for name, t in tensors.items()}


class Constant:
    """A constant tensor that is copied to each device once, on first use.

    Copying it in every update would make the host wait for the device.
    """

    def __init__(self, values: ArrayLike) -> None:
        self._array = np.asarray(values)
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            with torch.inference_mode(False):  # so that autograd can use the copy later
                self._copies[device] = torch.tensor(self._array).to(device)
        return self._copies[device]


class Download:
    """An asynchronous copy of tensors to the host, queued on the current stream."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = {
            name: tensor.detach().to("cpu", non_blocking=is_gpu(tensor.device))
            for name, tensor in tensors.items()
        }
        gpus = {tensor.device for tensor in tensors.values() if is_gpu(tensor.device)}
        self._copied = [gpu_module().current_stream(gpu).record_event() for gpu in gpus]

    def result(self) -> dict[str, Tensor]:
        """Waits until all the copies have finished, and returns the CPU tensors."""
        for event in self._copied:
            event.synchronize()
        return self._tensors


class SideStream:
    """A CUDA stream for work that should not wait for the learner's. A no-op without a GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = gpu_module().Stream(device) if is_gpu(device) else None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Queues the enclosed work on this stream, and waits for the work to finish on exit."""
        if self._stream is None:
            yield
            return
        with gpu_module().stream(self._stream):
            yield
        self._stream.synchronize()

    def wait_for_learner(self) -> None:
        """Makes this stream wait for the learner's. Call it before reading learner outputs."""
        if self._stream is not None:
            self._stream.wait_stream(gpu_module().default_stream(self._device))

    def record_learner_use(self, *tensors: Tensor) -> None:
        """Marks tensors from this stream as used by the learner's stream.

        Otherwise the allocator could reuse their memory while the learner's stream still reads it.
        """
        if self._stream is None:
            return
        for tensor in tensors:
            if is_gpu(tensor.device):
                tensor.record_stream(gpu_module().default_stream(self._device))
