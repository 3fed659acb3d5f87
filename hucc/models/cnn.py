import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import Box, flatdim
from torch import Tensor, nn

from hucc.errors import ConfigError
from hucc.models.encoder import Encoder
from hucc.spaces import Spaces

_COLOURS = (1, 3, 4)


class Cnn(nn.Module):
    """Each image of the observation has its own convolutions, of (channels, kernel, stride). What
    they give joins the rest of the observation, before the dense layers."""

    def __init__(
        self, spaces: Spaces, convolutions: Sequence[tuple[int, int, int]], hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.encoder = Encoder(spaces.observation)
        self._shapes = {
            name: leaf.space.shape
            for name, leaf in self.encoder.layout.leaves.items()
            if isinstance(leaf.space, Box) and _is_image(leaf.space)
        }
        if not self._shapes:
            raise ConfigError(f"model: cnn finds no image in {spaces.observation}. Use model=mlp.")
        self.towers, width = nn.ModuleList(), self.encoder.width
        for shape in self._shapes.values():
            tower, features = _tower(_planes(torch.empty(1, *shape)).shape[1:], convolutions)
            self.towers.append(tower)
            width += features - math.prod(shape)
        self.widths = (width, *hidden, flatdim(spaces.action))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(self.widths))
        self._convolutions = convolutions

    def forward(self, observation: Any) -> Tensor:
        towers, parts = iter(self.towers), []
        for name, values in self.encoder.layout.flatten(observation).items():
            encoding = self.encoder.encodings[name]
            if name in self._shapes:
                # Reordered while they are still bytes. Convolutions are quickest channels-last.
                planes = _planes(values).contiguous(memory_format=torch.channels_last)
                parts.append(next(towers)(planes * encoding.scale).flatten(1))
            else:
                parts.append(encoding.apply(values))
        x = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu_()
        output: Tensor = last(x)
        return output

    def __repr__(self) -> str:
        convolutions = ("/".join(map(str, each)) for each in self._convolutions)
        return f"Cnn({' > '.join(map(str, (*convolutions, *self.widths)))})"


def _is_image(space: Box) -> bool:
    """A matrix of floats is more likely a stack of vectors."""
    return len(space.shape) > 2 or (len(space.shape) == 2 and space.dtype == "uint8")


def _planes(images: Tensor) -> Tensor:
    """[batch, ..., height, width], perhaps with colours last, as [batch, planes, height, width]."""
    if images.dim() > 3 and images.shape[-1] in _COLOURS:
        images = images.movedim(-1, -3)
    return images.reshape(len(images), -1, *images.shape[-2:])


def _tower(
    shape: Sequence[int], convolutions: Sequence[tuple[int, int, int]]
) -> tuple[nn.Module, int]:
    """The layers, and how many features they give."""
    planes, *sides = shape
    tower = nn.Sequential()
    for channels, kernel, stride in convolutions:
        if kernel > min(sides):
            raise ConfigError(
                f"model.convolutions: they leave nothing of an image of {shape[1]} x {shape[2]}. "
                "Use fewer, or smaller kernels and strides."
            )
        tower.extend([nn.Conv2d(planes, channels, kernel, stride), nn.ReLU(inplace=True)])
        planes, sides = channels, [(side - kernel) // stride + 1 for side in sides]
    return tower, planes * math.prod(sides)
