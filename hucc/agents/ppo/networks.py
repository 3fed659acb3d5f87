"""The networks of PPO, and their initial weights."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hucc.models.config import ModelConfig
from hucc.models.initialization import initialize
from hucc.models.tree import Leaf, build_module

POLICY_GAIN, VALUE_GAIN = 0.01, 1.0


class LogStd(nn.Module):
    """The log standard deviation of each element of a continuous action."""

    def __init__(self, size: int, initial: float) -> None:
        super().__init__()
        self.values, self._initial = nn.Parameter(torch.full((size,), initial)), initial

    def reset_parameters(self) -> None:
        nn.init.constant_(self.values, self._initial)

    def extra_repr(self) -> str:
        return str(len(self.values))


def build_orthogonal(
    spec: Leaf, heads: Sequence[tuple[int, float]], config: ModelConfig
) -> nn.Module:
    """Builds a network with orthogonal weights and zero biases (Saxe et al., 2014).

    `heads` has the number of outputs and the gain of each part of the last layer.
    """
    network = build_module(config, spec)
    layers = [each for each in network.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
    for layer in layers:
        parts: Sequence[tuple[int, float]] = [(len(layer.weight), math.sqrt(2))]
        if layer is layers[-1] and len(layer.weight) == sum(width for width, _ in heads):
            parts = heads
        initialize(layer, functools.partial(_make_orthogonal, parts))
    return network


def _make_orthogonal(parts: Sequence[tuple[int, float]], layer: nn.Linear | nn.Conv2d) -> None:
    widths, gains = zip(*parts, strict=True)
    for weight, gain in zip(layer.weight.detach().split(widths), gains, strict=True):
        weight.copy_(_orthogonal_like(weight, gain))
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def _orthogonal_like(weight: Tensor, gain: float) -> Tensor:
    """Uses one thread, or else the last digits would depend on the machine's number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return nn.init.orthogonal_(weight.new_empty(weight.shape), gain)
    finally:
        torch.set_num_threads(threads)
