"""The numbers and tensors that modules hold outside their state dicts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.core.torch_private import non_persistent_buffers

Modules = Mapping[str, nn.Module]  # by path, as `named_modules` gives them

_DTYPES = (torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8, torch.bool)


def plain_numbers(modules: Modules) -> dict[str, Any]:
    """Returns the attributes that are single numbers or text, by their dotted paths."""
    return {
        f"{path}.{name}": value
        for path, module in modules.items()
        for name, value in vars(module).items()
        if type(value) in (bool, int, float, str) and name != "training"
    }


def plain_tensors(modules: Modules) -> dict[str, Tensor]:
    """Returns the tensor attributes and non-persistent buffers of users' modules, likewise."""
    found: dict[str, Tensor] = {}
    for path, module in modules.items():
        if not type(module).__module__.startswith(("hucc.", "torch.")):
            buffers = {name: getattr(module, name, None) for name in non_persistent_buffers(module)}
            values: Any = (vars(module) | buffers).items()
            found |= {f"{path}.{name}": each for name, each in values if _is_plain_tensor(each)}
    return found


def _is_plain_tensor(value: Any) -> bool:
    is_dense = type(value) is Tensor and value.layout is torch.strided
    return is_dense and value.dtype in _DTYPES and value.numel() > 0 and not value.requires_grad


def plain_state(modules: Modules, first_numbers: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a checkpoint needs of them: the tensors, and the numbers that have changed."""
    numbers = plain_numbers(modules).items()
    changed = {name: value for name, value in numbers if value != first_numbers.get(name)}
    return changed | plain_tensors(modules)


def load_plain_state(modules: Modules, state: Mapping[str, Any]) -> None:
    """Sets these attributes. A tensor is changed in place if it can be."""
    for key, value in state.items():
        path, _, name = key.rpartition(".")
        if (module := modules.get(path)) is None:  # a callback may be about to add it
            continue
        current: Any = getattr(module, name, None)
        if not isinstance(value, Tensor):
            setattr(module, name, value)
        elif is_alike(current, value) and current.is_contiguous():
            current.detach().copy_(value)
        else:
            like = current if isinstance(current, Tensor) else next(module.parameters(), value)
            setattr(module, name, value.to(like.device, copy=True))


def is_alike(value: Any, tensor: Tensor) -> bool:
    """Whether the value is a tensor with that tensor's shape and dtype."""
    return isinstance(value, Tensor) and (value.shape, value.dtype) == (tensor.shape, tensor.dtype)
