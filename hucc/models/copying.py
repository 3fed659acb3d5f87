"""Copies of a model for inference."""

import copy
from typing import TypeVar

import torch
from torch import nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def frozen_copy(model: ModuleT, device: torch.device | None = None) -> ModuleT:
    """Returns an independent copy of the model, in eval mode and without gradients."""
    frozen = copy.deepcopy(model).to(device).eval().requires_grad_(False)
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
    return copy.deepcopy(model, shared).eval()
