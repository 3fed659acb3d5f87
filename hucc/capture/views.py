"""Tells which memory each tensor of a recorded call uses."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from hucc.capture.sources import current_origin
from hucc.capture.trace import Buffer, Bytes, View, storage_bytes


class Views:
    """Gives each storage a `Buffer`, and each tensor a `View` of one.

    Args:
        before: On the CPU, it gets a copy of each buffer that is older than the call.
        on_cpu: Whether the call works there.
        refuse: Is called with the reason if a tensor cannot be part of a record.

    Attributes:
        parameters: The storages that have been seen as those of an `nn.Parameter`.
    """

    def __init__(
        self, before: dict[Buffer, Bytes], on_cpu: bool, refuse: Callable[[str], None]
    ) -> None:
        self._before, self._on_cpu, self._refuse = before, on_cpu, refuse
        self._buffers: dict[weakref.ref[UntypedStorage], Buffer] = {}
        self._older: dict[Buffer, UntypedStorage] = {}  # keeps these alive
        self.parameters: set[UntypedStorage] = set()

    def __call__(self, value: Any, are_new: bool = False) -> Any:
        """Replaces the tensors in nested lists and tuples."""
        if isinstance(value, Tensor):
            return self._view(value, are_new)
        if type(value) is list or isinstance(value, tuple):
            views = [self(each, are_new) for each in value]
            return views if type(value) is list else tuple(views)
        return value

    def _view(self, tensor: Tensor, is_new: bool) -> View:
        dtype = tensor.dtype
        if tensor.layout is not torch.strided or (self._on_cpu and not _is_plain(tensor)):
            self._refuse(f"{current_origin()} uses a tensor that is not a plain one on the CPU")
            return View(Buffer(0), dtype, (), (), 0)
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(key := weakref.ref(storage))) is None:
            buffer = self._buffers[key] = Buffer(0)
            if self._on_cpu and not is_new:
                self._older[buffer], buffer.origin = storage, current_origin()
                self._before[buffer] = storage_bytes(storage.clone())
        buffer.size, buffer.dtype = storage.nbytes(), dtype
        buffer.is_parameter |= storage in self.parameters
        layout = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return View(buffer, dtype, *layout)

    def has_resized(self) -> bool:
        return any(self._older[each].nbytes() != len(old) for each, old in self._before.items())

    def bind_lasting(self) -> list[Buffer]:
        """Gives the buffers that are still alive their memory, and returns them."""
        for reference, buffer in self._buffers.items():
            if (storage := reference()) is not None:
                buffer.memory = storage_bytes(storage)
        return [each for each in self._buffers.values() if each.memory is not None]


def _is_plain(tensor: Tensor) -> bool:
    is_lazy = tensor.is_neg() or tensor.is_conj()
    return tensor.is_cpu and type(tensor) in (Tensor, nn.Parameter) and not is_lazy
