"""Optimiser steps and gradient clipping, for learners."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hucc.capture.recording import active_recorder
from hucc.core.torch_private import foreach_multiply, foreach_norm


def minimize_mean(
    losses: Tensor, *optimizers: torch.optim.Optimizer, retain_graph: bool = False
) -> None:
    """Clears the optimisers' gradients, and takes one step that lowers the mean of `losses`."""
    for optimizer in optimizers:
        clear_gradients(optimizer)
    losses.mean().backward(retain_graph=retain_graph)
    for optimizer in optimizers:
        optimizer.step()


def clear_gradients(optimizer: torch.optim.Optimizer) -> None:
    for parameter in _parameters(optimizer):
        parameter.grad = None  # zero_grad would do this too, but imports torch's compiler


def lacks_gradients(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it has parameters that are not frozen, and none of them has a gradient."""
    missing = [each.grad is None for each in _parameters(optimizer) if each.requires_grad]
    return bool(missing) and all(missing)


def clip_gradients(parameters: Sequence[Tensor], limit: float) -> None:
    """Clips like `clip_grad_norm_`, but in a third of the time on a small network."""
    if not (gradients := [each.grad for each in parameters if each.grad is not None]):
        return
    norm = torch.linalg.vector_norm(torch.stack(foreach_norm(gradients)))
    if not norm.is_cpu or active_recorder():  # reading the norm would force a device sync
        foreach_multiply(gradients, (limit / (norm + 1e-6)).clamp_(max=1))
    elif not (share := limit / (norm.item() + 1e-6)) >= 1:
        foreach_multiply(gradients, share)


@dataclass(frozen=True)
class GradientClipper:
    """A hook that clips these parameters' gradients before each step of their optimiser."""

    parameters: Sequence[Tensor]
    limit: float

    def __call__(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        clip_gradients(self.parameters, self.limit)


@contextlib.contextmanager
def frozen_parameters(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Freezes the optimiser's parameters within the block. Gradients still reach the inputs."""
    parameters = [each for each in _parameters(optimizer) if each.requires_grad]
    for parameter in parameters:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad = True


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
