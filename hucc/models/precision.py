"""Mixed precision that applies only inside a model's networks.

Autocast is on only during a network's forward pass, and the outputs are cast back to float32.
Losses, targets and sampling therefore keep full precision, and backward passes run outside
autocast, as torch recommends.

An update that is being recorded on the CPU stays in float32. Its record rounds the operands of its
wide products instead.
"""

import contextlib
import copy
import dataclasses
import inspect
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from hucc.capture.recording import active_recorder
from hucc.core.errors import ConfigError
from hucc.core.torch_private import module_hooks


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.precision: tuple[str, torch.dtype] | None = None  # the device type, and the dtype
        self.calls: list[torch.autocast | None] = []  # one entry per active forward pass


_state = _ThreadState()


@contextlib.contextmanager
def network_precision(device: torch.device, precision: str) -> Iterator[None]:
    """Sets this thread's precision within the block, for models with `add_precision_hooks`."""
    outer = _state.precision
    _state.precision = None if precision == "float32" else (device.type, getattr(torch, precision))
    try:
        yield
    finally:
        _state.precision = outer


def require_autocast(device: torch.device, precision: str, key: str) -> None:
    """Raises ConfigError unless the device computes in this precision, the value of `key`."""
    dtype, ones = getattr(torch, precision), torch.ones(1, 1, device=device)
    try:
        # Where torch lacks a precision, it either raises, or warns and computes in float32.
        with warnings.catch_warnings(action="ignore"), torch.autocast(device.type, dtype):
            is_available = (ones @ ones).dtype is dtype
    except RuntimeError:
        is_available = False
    if not is_available:
        raise ConfigError(f"{key}: torch has no {precision} on {device}. Set {key}=float32.")


def add_precision_hooks(model: nn.Module, compiled: bool = False) -> None:
    """Makes the model's networks follow `network_precision`. Copies of the model inherit this.

    Set `compiled` if the networks use torch.compile, which must not trace the hooks.
    """
    before, after = map(torch.compiler.disable, (_enter, _leave)) if compiled else (_enter, _leave)
    for module in model.modules():
        is_hooked = _enter in map(inspect.unwrap, module_hooks(module))
        if type(module).forward is not nn.Module.forward and not is_hooked:
            module.register_forward_pre_hook(before)
            module.register_forward_hook(after, always_call=True)


def user_hooks(module: nn.Module) -> list[Any]:
    """Returns the hooks that run with this module, except for those of `add_precision_hooks`."""
    return [hook for hook in module_hooks(module) if inspect.unwrap(hook) not in (_enter, _leave)]


def _enter(module: nn.Module, inputs: tuple[Any, ...]) -> Any:
    if _state.precision is None or (_state.precision[0] == "cpu" and active_recorder()):
        return None
    # cuDNN's recurrent layers autocast to float16 regardless of the requested dtype, and their
    # gradients would underflow without a scaler. So they run in float32.
    is_recurrent, autocast = isinstance(module, nn.RNNBase), None
    if is_recurrent or not _state.calls:
        # The cache of cast weights is disabled, because it would be stale after an optimiser step.
        autocast = torch.autocast(*_state.precision, enabled=not is_recurrent, cache_enabled=False)
        autocast.__enter__()
    _state.calls.append(autocast)
    return _as_float32(inputs) if is_recurrent else None


def _leave(module: nn.Module, inputs: Any, output: Any) -> Any:
    if not _state.calls:
        return None
    if autocast := _state.calls.pop():
        autocast.__exit__(None, None, None)
    return None if _state.calls else _as_float32(output)


def _as_float32(value: Any) -> Any:
    """Casts half-precision tensors to float32, including those nested in containers."""
    if isinstance(value, Tensor):
        return value.float() if value.dtype in (torch.bfloat16, torch.float16) else value
    if isinstance(value, tuple | list):
        make = getattr(value, "_make", type(value))  # a named tuple has `_make`
        return make(map(_as_float32, value))
    if isinstance(value, dict):
        cast = copy.copy(value)
        cast.update((key, _as_float32(item)) for key, item in value.items())
        return cast
    if isinstance(value, torch.distributions.Distribution):
        fields = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        return value
    result = copy.copy(value)
    for name, item in fields.items():
        object.__setattr__(result, name, _as_float32(item))  # a dataclass may be frozen
    return result
