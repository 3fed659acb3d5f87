"""Intercepts those functions of torch that read tensors without an operation showing it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hucc.capture.sources import current_origin
from hucc.capture.trace import leaves_in

_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_CONVERSIONS = (Tensor.__float__, Tensor.__int__, Tensor.item)


class EntryPoints(TorchFunctionMode):
    """`refuse` is called with the reason if a tensor's values would end up as constants."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self._refuse = refuse

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is functional.one_hot:
            return _one_hot(*arguments, **keywords)
        if function in _CONVERSIONS:
            self._refuse(f"{current_origin()} reads a tensor's value in Python")
        elif function in _CONSTRUCTORS:
            lists = [
                each for each in (*arguments, *keywords.values()) if isinstance(each, list | tuple)
            ]
            if tensors_in(lists):
                self._refuse(
                    f"{current_origin()} reads a list of tensors, where torch.stack would not"
                )
        return function(*arguments, **keywords)


def _one_hot(input: Tensor, num_classes: Any = -1) -> Tensor:
    """torch's own reads the indices in order to check them. A scatter checks them itself."""
    if not (isinstance(num_classes, int) and num_classes > 0 and input.dtype is torch.int64):
        return functional.one_hot(input, num_classes)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input.unsqueeze(-1), 1)


def tensors_in(value: Any) -> list[Tensor]:
    """Returns the tensors in nested lists and tuples."""
    return leaves_in(value, Tensor)
