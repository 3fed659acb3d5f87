"""Finds the images in an observation, and reshapes and augments them."""

from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor

from hucc.core.spaces import Layout

_COLOURS = (1, 3, 4)


def image_shapes(layout: Layout) -> dict[str, tuple[int, ...]]:
    """Returns the [planes, height, width] shape of each image field.

    An image is a Box with at least three axes, or a uint8 Box with two. A matrix of floats does not
    count, because it is more likely a stack of vectors.
    """
    return {
        name: tuple(planes(torch.empty(1, *space.shape)).shape[1:])
        for name, (_, space) in layout.leaves.items()
        if isinstance(space, Box) and len(space.shape) + (space.dtype == "uint8") > 2
    }


def planes(images: Tensor) -> Tensor:
    """Reshapes [batch, ..., height, width] images to [batch, planes, height, width].

    The input may also have a last axis of colour channels.
    """
    if _has_colours_last(images):
        images = images.movedim(-1, -3)
    return images.reshape(len(images), -1, *images.shape[-2:])


def augment(observation: Any, layout: Layout, shift: int, intensity: float) -> Any:
    """Randomly shifts and rescales each image (Kostrikov et al., 2020). Images become floats.

    An image is shifted by up to `shift` pixels, with edge padding. It is then multiplied by 1 +
    intensity * noise, where the noise is standard normal and clipped to [-2, 2].
    """
    flat = layout.flatten(observation)
    for name in image_shapes(layout):
        images = flat[name]
        each = len(images), *[1] * (images.dim() - 1)
        for axis in (-3, -2) if _has_colours_last(images) else (-2, -1):
            size = images.shape[axis]
            places = torch.arange(size, device=images.device).view(size, *[1] * (-1 - axis))
            moved = places + torch.randint(-shift, shift + 1, each, device=images.device)
            images = images.gather(axis, moved.clamp_(0, size - 1).expand_as(images))
        noise = torch.randn(each, device=images.device).clamp_(-2, 2)
        flat[name] = images * (1 + intensity * noise)
    return layout.nest(flat)


def _has_colours_last(images: Tensor) -> bool:
    return images.dim() > 3 and images.shape[-1] in _COLOURS
