"""Copies and modes of a model for inference."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def frozen_copy(
    model: ModuleT, device: torch.device | None = None, reusing: nn.Module | None = None
) -> ModuleT:
    """Returns an independent copy of the model, in eval mode and without gradients.

    Where `reusing` has a tensor of the same name, shape and dtype, the copy takes that tensor.
    """
    older = {} if reusing is None else reusing.state_dict(keep_vars=True)
    older = dict({id(each): (name, each) for name, each in older.items()}.values())  # unties them
    kept = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        old = older.get(name)
        if isinstance(old, Tensor) and (old.shape, old.dtype) == (tensor.shape, tensor.dtype):
            kept[id(tensor)] = old
    frozen = _copy(model, kept).to(device).eval().requires_grad_(False)
    for module in frozen.modules():
        if isinstance(module, nn.RNNBase):
            # Copying separates an LSTM's weights, and cuDNN would join them again on every call.
            module.flatten_parameters()
    return frozen


def eval_view(model: ModuleT) -> ModuleT:
    """Returns a copy in eval mode that shares the model's parameters and buffers.

    The original model keeps its mode, so its training is not affected.
    """
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return _copy(model, shared).eval()


@contextlib.contextmanager
def in_mode(network: nn.Module, training: bool) -> Iterator[None]:
    """Puts the network in training mode or in eval mode, within the block."""
    modes = {module: module.training for module in network.modules()}
    network.train(training)
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _copy(model: ModuleT, substitutes: Mapping[int, Tensor]) -> ModuleT:
    """`substitutes` has the tensors that the copy takes, by the id of those that they replace."""
    # torch refuses to copy a tensor that autograd has computed, such as a pruned layer's weight.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, {**computed, **substitutes})
