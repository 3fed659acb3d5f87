"""Makes the steps of torch's optimisers recordable, whatever their arguments.

By default most of them read their step counts in Python.
"""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from hucc.capture.recorder import Recorder
from hucc.capture.sources import is_users
from hucc.core.torch_private import optimizer_hooks


def recordable_step(
    optimizer: optim.Optimizer, recorder: Recorder, device: torch.device, has_closure: bool
) -> contextlib.AbstractContextManager[None]:
    """Returns a context for one step, in which it has the same effect and can be recorded."""
    groups = optimizer.param_groups
    if recorder.trace.refusal:
        return contextlib.nullcontext()
    if device.type != "cpu":
        return _on_device(optimizer, recorder)
    if isinstance(optimizer, optim.Adam) and all(map(_can_fuse, groups)):
        return _setting(groups, [{"fused": True}] * len(groups))
    if type(optimizer) in (optim.SGD, optim.RMSprop) and not any(g.get("fused") for g in groups):
        return _setting(groups, [{"foreach": True}] * len(groups))
    is_torchs = type(optimizer).__module__.startswith("torch.optim")
    if is_torchs and not has_closure and not any(map(is_users, optimizer_hooks(optimizer))):
        return _as_one_call(optimizer, recorder)
    return contextlib.nullcontext()


def _on_device(
    optimizer: optim.Optimizer, recorder: Recorder
) -> contextlib.AbstractContextManager[None]:
    """Has torch count the steps on the GPU. The counts stay there, which any later step allows."""
    groups = optimizer.param_groups
    if not all("capturable" in each for each in groups):
        return contextlib.nullcontext()
    with recorder.paused():
        for parameter, state in optimizer.state.items():
            on_host = {key: x for key, x in state.items() if isinstance(x, Tensor) and x.is_cpu}
            state |= {key: x.to(parameter.device) for key, x in on_host.items()}
        fuses = isinstance(optimizer, optim.Adam) and all(map(_can_fuse, groups))
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    options = {"capturable": True, "fused": True} if fuses else {"capturable": True}
    return _setting(groups, [options] * len(groups))


def _can_fuse(group: dict[str, Any]) -> bool:
    if group["fused"]:
        return True
    has_tensors = any(isinstance(each, Tensor) for each in group["betas"])
    return not (group["differentiable"] or has_tensors) and all(
        each.dtype is torch.float32
        and (each.is_contiguous() or each.is_contiguous(memory_format=torch.channels_last))
        and (each.grad is None or (not each.grad.is_sparse and _is_laid_out_like(each.grad, each)))
        for each in group["params"]
    )


def _is_laid_out_like(first: Tensor, second: Tensor) -> bool:
    return first.stride() == second.stride() or (first.is_contiguous() and second.is_contiguous())


@contextlib.contextmanager
def _setting(groups: Sequence[dict[str, Any]], options: Sequence[dict[str, Any]]) -> Iterator[None]:
    own = [{key: group[key] for key in each} for group, each in zip(groups, options, strict=True)]
    for group, each in zip(groups, options, strict=True):
        group.update(each)
    try:
        yield
    finally:
        for group, each in zip(groups, own, strict=True):
            group.update(each)


def _as_one_call(
    optimizer: optim.Optimizer, recorder: Recorder
) -> contextlib.AbstractContextManager[None]:
    """The program calls the optimiser itself. It reads the rate of each group with a schedule."""
    groups = optimizer.param_groups
    parameters = [each for group in groups for each in group["params"]]
    stepped = [each for each in parameters if each.grad is not None]
    values = (value for each in stepped for value in optimizer.state.get(each, {}).values())
    state = [each for each in values if isinstance(each, Tensor)]
    new = [each for each in stepped if not optimizer.state.get(each)]

    def step(rates: Sequence[Tensor | None], written: Sequence[Tensor]) -> None:
        own, gradients = (
            [each.grad for each in parameters],
            dict(zip(stepped, written, strict=False)),
        )
        for each in parameters:
            each.grad = gradients.get(each)
        for each in new:  # the recorded step made this state, which no check can undo
            optimizer.state.pop(each, None)
        try:
            with _setting(groups, [{} if x is None else {"lr": abs(x.item())} for x in rates]):
                optimizer.step()
        finally:
            for each, gradient in zip(parameters, own, strict=True):
                each.grad = gradient

    written: list[Any] = [*(each.grad for each in stepped), *stepped, *state]
    name = f"{type(optimizer).__name__}.step"
    return recorder.as_one_call(name, step, [None] * len(groups), written)
