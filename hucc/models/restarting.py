"""Starts networks and optimisers afresh. It works in place, as records refer to their memory."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.models.copying import frozen_copy

# The state of torch's optimisers that does not start at zero: its value, or the setting with that.
_FIRST_STATE: Mapping[str, float | str] = {
    "mu": 1.0,
    "mu_product": 1.0,
    "eta": "lr",
    "step_size": "lr",
    "sum": "initial_accumulator_value",
}


def fresh_state(module: nn.Module, rebuilt: nn.Module | None) -> dict[str, Any]:
    """Returns a state dict with new initial values. A parameter that has none is NaN.

    A layer takes those of `rebuilt` if that has a layer like it in the same place, and otherwise
    those of `reset_parameters`.
    """
    fresh = frozen_copy(module, torch.device("cpu"))
    for parameter in fresh.parameters():
        if parameter.is_floating_point():
            parameter.fill_(torch.nan)
    for layer in _children_first(fresh):
        if callable(reset := getattr(layer, "reset_parameters", None)):
            reset()
    twins = dict(rebuilt.named_modules()) if rebuilt is not None else {}
    for (path, layer), original in zip(fresh.named_modules(), module.modules(), strict=True):
        twin = twins.get(path)
        if twin is not original and type(twin) is type(layer) and twin is not None:
            ours, theirs = _own_tensors(layer), _own_tensors(twin)
            if all(name in ours and ours[name].shape == x.shape for name, x in theirs.items()):
                for name, values in theirs.items():
                    ours[name].copy_(values.detach())
    return fresh.state_dict()


def _children_first(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from _children_first(child)
    yield module


def _own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    return dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))


@torch.no_grad()
def restart_optimizer(optimizer: torch.optim.Optimizer, parameters: Collection[Tensor]) -> None:
    """Makes the optimiser's next step on these parameters like its first. It keeps its rates."""
    chosen = set(parameters) & optimizer.state.keys()
    is_known = type(optimizer).__module__.startswith(("torch.optim", "hucc."))
    if not is_known or isinstance(optimizer, torch.optim.LBFGS):
        for parameter in chosen:
            del optimizer.state[parameter]
        return
    counted = [state for state in optimizer.state.values() if "step" in state]
    is_shared = len({id(state["step"]) for state in counted}) < len(counted)
    if is_shared and 0 < len(chosen) < len(counted):  # hucc's Adam has one count for all
        for state in counted:
            state["step"] = state["step"].clone()
    for group in optimizer.param_groups:
        for state in (optimizer.state[each] for each in group["params"] if each in chosen):
            for key, value in state.items():
                first = _FIRST_STATE.get(key, 0)
                first = group[first] if isinstance(first, str) else first
                if isinstance(value, int):
                    state[key] = 0
                elif value is not None:
                    value.fill_(first)
