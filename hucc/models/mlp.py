import itertools
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from hucc import _native
from hucc.models.encoder import Encoder
from hucc.spaces import Spaces

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}


class Mlp(nn.Module):
    def __init__(self, spaces: Spaces, hidden: Sequence[int], activation: str) -> None:
        super().__init__()
        self.encoder = Encoder(spaces.observation)
        self.activation = activation
        self.widths = (self.encoder.width, *hidden, flatdim(spaces.action))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(self.widths))

    def forward(self, observation: Any) -> Tensor:
        *hidden, last = self.layers
        activate = _ACTIVATIONS[self.activation]
        x = self.encoder(observation)
        for layer in hidden:
            x = activate(layer(x))
        output: Tensor = last(x)
        return output

    def compiled(
        self, path: str, locker: _native.ModelLocker, instruction_set: str
    ) -> _native.Function:
        """The same forward pass in SIMD kernels, with the locker's weights under `path`."""
        inputs = [
            _native.MlpInput({name: self.encoder.layout.fields[name]}, *encoding)
            for name, encoding in self.encoder.encodings.items()
        ]
        activations = [self.activation] * (len(self.layers) - 1) + ["none"]
        layers = [
            _native.MlpLayer(f"{path}.layers.{i}", self.widths[i + 1], _native.Activation[name])
            for i, name in enumerate(activations)
        ]
        return _native.Mlp(inputs, layers, locker, instruction_set)

    def __repr__(self) -> str:
        return f"Mlp({' > '.join(map(str, self.widths))}, {self.activation})"
