"""The network of XQC (Palenicek et al., 2026)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from hucc.core.spaces import Spaces
from hucc.models.encoder import Encoder
from hucc.models.initialization import initialize


class BatchNormMlp(nn.Module):
    """BatchNorm on the input, blocks of a linear layer, BatchNorm and ReLU, and a linear head.

    With `unit_weights`, each unit's incoming weights start with length 1, and the optimiser that
    hucc builds scales them back to it after each step.
    """

    def __init__(self, spaces: Spaces, hidden: Sequence[int], unit_weights: bool) -> None:
        super().__init__()
        self.encoder, self.unit_weights = Encoder(spaces.observation), unit_weights
        *inputs, outputs = self.widths = (self.encoder.width, *hidden, flatdim(spaces.action))
        self.norms = nn.ModuleList(nn.BatchNorm1d(each, 1e-3, momentum=0.01) for each in inputs)
        # The next BatchNorm cancels this bias. Its gradient is a rounding error, on which Adam
        # would take full steps.
        self.norms[0].get_parameter("bias").requires_grad_(not hidden)
        blocks = (nn.Linear(*sizes, bias=False) for sizes in itertools.pairwise(inputs))
        self.layers = nn.ModuleList([*blocks, nn.Linear(inputs[-1], outputs)])
        for layer in self.layers:
            initialize(layer, _orthogonal_units if unit_weights else _orthogonal)

    def forward(self, observation: Any) -> Tensor:
        (first, *norms), (*blocks, head) = self.norms, self.layers
        x = first(self.encoder(observation))
        for layer, norm in zip(blocks, norms, strict=True):
            x = norm(layer(x)).relu()
        output: Tensor = head(x)
        return output

    def __repr__(self) -> str:
        weights = ", unit weights" if self.unit_weights else ""
        return f"BatchNormMlp({' > '.join(map(str, self.widths))}{weights})"


@dataclass(frozen=True)
class UnitWeights:
    """An optimiser's hook that scales the weights of these networks' units to length 1."""

    networks: Sequence[BatchNormMlp]

    @torch.no_grad()
    def __call__(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        for network in self.networks:
            for layer in network.layers:
                _scale_units(layer)


def keep_unit_weights(module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Has each step of the optimiser restore the lengths, for networks in `module` that ask."""
    networks = (each for each in module.modules() if isinstance(each, BatchNormMlp))
    if asking := [each for each in networks if each.unit_weights]:
        optimizer.register_step_post_hook(UnitWeights(asking))


def _scale_units(layer: Any) -> None:
    layer.weight.div_(torch.linalg.vector_norm(layer.weight, dim=1, keepdim=True))


def _orthogonal(layer: Any) -> None:
    nn.init.orthogonal_(layer.weight)
    if layer.bias is not None:
        layer.bias.zero_()


def _orthogonal_units(layer: Any) -> None:
    _orthogonal(layer)
    _scale_units(layer)
