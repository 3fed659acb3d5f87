"""Reshapes and augments the images in an observation."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hucc.core.spaces import Layout
from hucc.models.config import ChannelAxis
from hucc.models.image_axes import channels_last


class Image(NamedTuple):
    """An image field. Any axes before its last three, such as stacked frames, are more planes."""

    shape: tuple[int, int, int]  # planes, height, width
    is_channels_last: bool

    def planes(self, images: Tensor) -> Tensor:
        """Returns a batch of the field as [batch, planes, height, width]."""
        return (images.movedim(-1, -3) if self.is_channels_last else images).reshape(
            -1, *self.shape
        )

    def __str__(self) -> str:
        planes, height, width = self.shape
        return f"{height}x{width}, channels {planes} {'last' if self.is_channels_last else 'first'}"


def find_images(layout: Layout, axis: ChannelAxis) -> dict[str, Image]:
    images = {}
    for name, is_last in channels_last(layout, axis).items():
        shape = layout.fields[name].shape
        height, width = shape[-3:-1] if is_last else shape[-2:]
        images[name] = Image((math.prod(shape) // (height * width), height, width), is_last)
    return images


def augment(
    observation: Any, layout: Layout, shift: int, intensity: float, axis: ChannelAxis = "auto"
) -> Any:
    """Randomly shifts and rescales each image (Kostrikov et al., 2020). Images become floats.

    An image is shifted by up to `shift` pixels, with edge padding. It is then multiplied by 1 +
    intensity * noise, where the noise is standard normal and clipped to [-2, 2].
    """
    flat = layout.flatten(observation)
    for name, is_last in channels_last(layout, axis).items():
        images = flat[name]
        if shift:
            images = _shifted(images, shift, is_last)
        noise = torch.randn(len(images), *[1] * (images.dim() - 1), device=images.device)
        flat[name] = images * (1 + intensity * noise.clamp_(-2, 2))
    return layout.nest(flat)


def _shifted(images: Tensor, shift: int, is_channels_last: bool) -> Tensor:
    """Pads each image with its edge's pixels, and crops it at random to its former size."""
    height = images.dim() - 2 - is_channels_last
    sides, corners = images.shape[height : height + 2], []
    for axis, side in enumerate(sides, start=height):
        pad = min(shift, side)  # a larger shift would show nothing else
        shape = (*images.shape[:axis], pad, *images.shape[axis + 1 :])
        first, last = (images.narrow(axis, edge, 1).expand(shape) for edge in (0, side - 1))
        images = torch.cat([first, images, last], axis)
        moves = torch.randint(-shift, shift + 1, (len(images),), device=images.device)
        corners.append(moves.clamp_(-pad, pad) + pad)
    crops = images.unfold(height, sides[0], 1).unfold(height + 1, sides[1], 1)
    crops = crops.movedim((height, height + 1), (1, 2))  # [batch, top, left, ..., height, width]
    if is_channels_last:
        crops = crops.movedim(-3, -1)
    return crops[torch.arange(len(images), device=images.device), *corners]
