"""Copies between the host and a GPU that leave the GPU at work. On the CPU nothing is copied."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from hucc.spaces import Arrays


def upload(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    """On the CPU these share the arrays' memory. For a GPU they pass through torch's pool of pinned
    buffers, so the arrays may be changed at once."""
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if device.type == "cpu":
        return tensors
    if device.type != "cuda":
        return {name: tensor.to(device) for name, tensor in tensors.items()}
    return {name: t.pin_memory().to(device, non_blocking=True) for name, t in tensors.items()}


class Download:
    """Starts to copy these tensors to the host, behind the work that their stream has already."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = {
            name: tensor.detach().to("cpu", non_blocking=tensor.is_cuda)
            for name, tensor in tensors.items()
        }
        gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self._copied = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def result(self) -> dict[str, Tensor]:
        """Waits once for all of them."""
        for event in self._copied:
            event.synchronize()
        return self._tensors


class SideStream:
    """Work that need not queue behind the learner's."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """All that is started within has finished on leaving."""
        if self._stream is None:
            yield
            return
        with torch.cuda.stream(self._stream):
            yield
        self._stream.synchronize()

    def catch_up(self) -> None:
        """Before reading what the learner's stream has written."""
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.default_stream(self._device))

    def hand_over(self, *tensors: Tensor) -> None:
        """Or their memory might be used again while the learner's stream still reads it."""
        for tensor in tensors if self._stream is not None else ():
            if tensor.is_cuda:
                tensor.record_stream(torch.cuda.default_stream(self._device))
