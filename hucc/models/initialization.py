"""Initial weights other than a layer's default, which its `reset_parameters` also gives."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def initialize(layer: Any, adjust: Callable[[Any], None]) -> None:
    """Applies `adjust` to the layer's parameters, now and after each `reset_parameters()`."""
    with torch.no_grad():
        adjust(layer)
    # Unlike a closure, a partial can be pickled, and in a copy of the layer it refers to the copy.
    layer.reset_parameters = functools.partial(_reset, layer, layer.reset_parameters, adjust)


@torch.no_grad()
def _reset(layer: nn.Module, reset: Callable[[], None], adjust: Callable[[Any], None]) -> None:
    reset()
    adjust(layer)


def scale_last_layer(module: nn.Module, scale: float) -> nn.Module:
    if layers := [each for each in module.modules() if isinstance(each, nn.Linear)]:
        initialize(layers[-1], functools.partial(_scale, scale))
    return module


def _scale(scale: float, layer: nn.Module) -> None:
    for parameter in layer.parameters():
        parameter.mul_(scale)
