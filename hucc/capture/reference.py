"""Runs an operation in torch so accurately that a program can be checked against the result."""

from typing import Any

import torch
from torch import Tensor

# The position of each one's input.
_NORMALIZATIONS = {
    "native_batch_norm": 0,
    "native_batch_norm_backward": 1,
    "native_group_norm": 0,
    "native_group_norm_backward": 1,
}


def run_accurately(name: str, operation: Any, arguments: Any, keywords: Any) -> Any:
    """Normalises channels-last images as channels-first ones.

    On channels-last images that are mostly background, torch's CPU kernels lose all but two or
    three digits. A correct program would then fail its check.
    """
    images = arguments[_NORMALIZATIONS[name]] if name in _NORMALIZATIONS else None
    if images is None or images.dim() < 3 or images.is_contiguous():
        return operation(*arguments, **keywords)
    planar = (x.contiguous() if isinstance(x, Tensor) and x.dim() > 2 else x for x in arguments)
    first, *others = operation(*planar, **keywords)
    if first is not None and images.is_contiguous(memory_format=torch.channels_last):
        first = first.contiguous(memory_format=torch.channels_last)
    return first, *others
