import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from hucc.core.errors import ConfigError
from hucc.core.spaces import Spaces
from hucc.models.config import ChannelAxis, Padding
from hucc.models.encoder import Encoder
from hucc.models.images import find_images


class Cnn(nn.Module):
    """A convolutional network with a separate stack of convolutions for each observed image.

    Each convolution is given as (channels, kernel, stride). The flattened features are concatenated
    with the rest of the observation and passed to the dense layers.
    """

    def __init__(
        self,
        spaces: Spaces,
        convolutions: Sequence[tuple[int, int, int]],
        hidden: Sequence[int],
        channel_axis: ChannelAxis = "auto",
        padding: Padding = "valid",
    ) -> None:
        super().__init__()
        self.encoder = Encoder(spaces.observation)
        self.channel_axis = channel_axis
        self._images = find_images(self.encoder.layout, channel_axis)
        if not self._images:
            raise ConfigError(f"model: cnn finds no image in {spaces.observation}. Use model=mlp.")
        self.towers, width = nn.ModuleList(), self.encoder.width
        for shape, _ in self._images.values():
            tower, features = _tower(shape, convolutions, padding)
            self.towers.append(tower)
            width += features - math.prod(shape)
        self.widths = (width, *hidden, flatdim(spaces.action))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(self.widths))
        self._convolutions = convolutions

    def forward(self, observation: Any) -> Tensor:
        towers, parts = iter(self.towers), []
        for name, values in self.encoder.layout.flatten(observation).items():
            encoding = self.encoder.encodings[name]
            if name in self._images:
                # Convolutions are fastest channels-last. Reorder while the pixels are still bytes.
                pixels = (
                    self._images[name].planes(values).contiguous(memory_format=torch.channels_last)
                )
                parts.append(next(towers)(pixels * encoding.scale).flatten(1))
            else:
                parts.append(self.encoder.encode(name, values))
        x = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu_()
        output: Tensor = last(x)
        return output

    def __repr__(self) -> str:
        convolutions = ("/".join(map(str, each)) for each in self._convolutions)
        images = " and ".join(map(str, self._images.values()))
        return f"Cnn({' > '.join(map(str, (images, *convolutions, *self.widths)))})"


def _tower(
    shape: Sequence[int], convolutions: Sequence[tuple[int, int, int]], padding: Padding
) -> tuple[nn.Module, int]:
    """Returns the convolutions for one image, and the number of features that they output."""
    depth, *sides = shape
    tower = nn.Sequential()
    for channels, kernel, stride in convolutions:
        border = 0, 0
        if padding == "same":  # as in TensorFlow: ceil(side / stride) outputs, any odd zero last
            down, across = (max(kernel - (side % stride or stride), 0) for side in sides)
            if down % 2 or across % 2:
                zeros = across // 2, across - across // 2, down // 2, down - down // 2
                tower.append(nn.ZeroPad2d(zeros))
            else:
                border = down // 2, across // 2
            sides = [sides[0] + down, sides[1] + across]
        if kernel > min(sides):
            raise ConfigError(
                f"model.convolutions: an image of {shape[1]} x {shape[2]} is too small for these "
                "convolutions. Use fewer of them, or smaller kernels and strides. If those "
                "are not its height and width, set model.channel_axis."
            )
        tower.extend([nn.Conv2d(depth, channels, kernel, stride, border), nn.ReLU(inplace=True)])
        depth, sides = channels, [(side - kernel) // stride + 1 for side in sides]
    return tower, depth * math.prod(sides)
