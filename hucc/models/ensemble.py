"""Ensembles of networks that run as one module."""

from typing import Any

import torch
from torch import Tensor, nn


class Ensemble(nn.ModuleList):
    def forward(self, observation: Any) -> Tensor:
        return torch.stack([member(observation) for member in self])

    def __repr__(self) -> str:
        return f"{len(self)} x {self[0]}" if len(set(map(repr, self))) == 1 else super().__repr__()


class Linears(nn.Module):
    """Independent linear layers in one matmul: [size, batch, inputs] -> [size, batch, outputs]."""

    def __init__(self, size: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(size, outputs, inputs))
        self.bias = nn.Parameter(torch.empty(size, outputs))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[-1] ** -0.5  # the same initialisation as nn.Linear
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.unsqueeze(1), x, self.weight.mT)
