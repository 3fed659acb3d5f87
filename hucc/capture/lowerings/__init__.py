"""Expresses torch's operations in the few that the core has."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from hucc.capture.lowerings import (  # noqa: F401
    activations,
    attention,
    convolutions,
    indexing,
    losses,
    movement,
    normalization,
    optimizers,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
)
from hucc.capture.lowerings.registry import LOWERINGS, require
from hucc.capture.torch_calls import TorchCall
from hucc.capture.trace import Call, NotCapturableError, View
from hucc.capture.values import Builder, Value

_DTYPES = {
    torch.float32,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
}
_COPIES = {"_to_copy", "copy_", "clone", "constant", "noise", "scalar_tensor"}  # also of float64
# The recorded result already shows what these keywords asked for.
_IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "out"}


@functools.cache
def _find(name: str, overload: str) -> Callable[..., Any] | None:
    if name.startswith("_foreach_"):
        name, overload = name.removeprefix("_foreach_"), ""
    base = name if name.endswith("__") else name.removesuffix("_")
    return LOWERINGS.get(f"{base}.{overload}") or LOWERINGS.get(base)


def has_lowering(name: str, overload: str) -> bool:
    return name in ("constant", "noise") or _find(name, overload) is not None


def lower(builder: Builder, call: Call) -> None:
    """Adds the steps of one call. If no lowering takes it, that is one step that calls torch."""
    builder.origin, steps, multiplications = (
        call.origin,
        len(builder.steps),
        builder.multiplications,
    )
    if call.drawn is None and has_lowering(call.name, call.overload):
        try:
            return _lower(builder, call)
        except Exception as error:  # torch has run the call, so a failure here must not end the run
            if call.operation is None:
                raise NotCapturableError(f"{call.name} at {call.origin} failed: {error}") from error
            del builder.steps[steps:]
            builder.multiplications = multiplications
    return TorchCall(call).add_to(builder)


def _lower(builder: Builder, call: Call) -> None:
    def convert(value: Any, is_input: bool = True) -> Any:
        if isinstance(value, View):
            may_be_double = call.name in _COPIES or (is_input and not value.shape)
            is_double = value.dtype is torch.float64 and may_be_double
            require(value.dtype in _DTYPES or is_double, f"the dtype {value.dtype}")
            return builder.of(value)
        return [convert(x, is_input) for x in value] if type(value) in (list, tuple) else value

    arguments, targets = convert(call.arguments), convert(call.result, is_input=False)
    keywords = {k: convert(v) for k, v in call.keywords.items() if k not in _IMPLIED}
    if call.name == "constant":
        targets.copy_from(builder.bound_to(arguments[0].contiguous()))
        return
    if call.name == "noise":
        targets.copy_from(
            builder.bound_to(arguments[0].drawn).strided(targets.shape, targets.strides)
        )
        return
    lowering = _find(call.name, call.overload)
    assert lowering is not None
    is_new = not call.name.endswith("_") and "out" not in call.keywords
    if not call.name.startswith("_foreach_"):
        builder.new_buffers.clear()
        if call.keywords.get("dtype") and lowering.__module__ == reductions.__name__:
            arguments[0] = arguments[0].to(call.keywords["dtype"])
        _store(builder, targets, lowering(*arguments, **keywords), is_new)
        return
    require(
        not (call.name.startswith("_foreach_addc") and call.overload == "Tensor"),
        "a tensor of factors",
    )
    for index, target in enumerate(targets if is_new else arguments[0]):
        builder.new_buffers.clear()
        own = (each[index] if isinstance(each, list) else each for each in arguments)
        _store(builder, target, lowering(*own, **keywords), is_new)


def _store(builder: Builder, target: Any, result: Any, is_new: bool) -> None:
    """Puts a lowering's result where torch put its own. `is_new` says that torch allocated that."""
    if isinstance(target, list):
        for one_target, one_result in zip(target, result, strict=True):
            _store(builder, one_target, one_result, is_new)
    elif target is None or result is None or result is target:
        return
    elif not isinstance(result, Value):
        target.copy_from(result)
    elif is_new and _can_merge(builder, target, result):
        builder.new_buffers.remove(result.buffer)
        builder.merged[result.buffer] = target.buffer
    elif is_new:
        target.copy_from(result)
    else:
        target.assign(result)


def _can_merge(builder: Builder, target: Value, result: Value) -> bool:
    """Whether the result's buffer can simply be the target's, so that nothing is copied."""
    is_whole = result.buffer in builder.new_buffers and result.buffer.size == target.buffer.size
    return is_whole and result.same_layout(target)
