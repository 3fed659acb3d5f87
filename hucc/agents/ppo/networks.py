"""The networks of PPO, and their initial weights."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from hucc.models.config import ModelConfig
from hucc.models.tree import Leaf, build_module

POLICY_GAIN, VALUE_GAIN = 0.01, 1.0


class LogStd(nn.Module):
    """The log standard deviation of each element of a continuous action."""

    def __init__(self, size: int, initial: float) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.full((size,), initial))

    def extra_repr(self) -> str:
        return str(len(self.values))


def build_orthogonal(
    spec: Leaf, heads: Sequence[tuple[int, float]], config: ModelConfig
) -> nn.Module:
    """Builds a network with orthogonal weights and zero biases (Saxe et al., 2014).

    `heads` has the number of outputs and the gain of each part of the last layer.
    """
    network, widths = build_module(config, spec), [width for width, _ in heads]
    layers = [each for each in network.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
    for layer in layers:
        parts = [(layer.weight.detach(), math.sqrt(2))]
        if layer is layers[-1] and len(layer.weight) == sum(widths):
            parts = [*zip(parts[0][0].split(widths), (gain for _, gain in heads), strict=True)]
        for weight, gain in parts:
            weight.copy_(nn.init.orthogonal_(weight.new_empty(weight.shape), gain))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return network
