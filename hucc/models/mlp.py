import functools
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.nn import functional

from hucc.core.spaces import Spaces
from hucc.models.encoder import Encoder
from hucc.models.ensemble import Linears

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "gelu": functional.gelu}


class Mlp(nn.Module):
    """A multilayer perceptron over the encoded observation.

    With `sees_input`, the hidden layers after the first also receive the input (D2RL). If
    `ensemble` is nonzero, the module holds that many networks, and its output is
    [ensemble, batch, outputs].
    """

    def __init__(
        self,
        spaces: Spaces,
        hidden: Sequence[int],
        activation: str,
        sees_input: bool = False,
        ensemble: int = 0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(spaces.observation)
        self.activation, self.sees_input, self.ensemble = activation, sees_input, ensemble
        self.widths = (self.encoder.width, *hidden, flatdim(spaces.action))
        linear = functools.partial(Linears, ensemble) if ensemble else nn.Linear
        self.layers = nn.ModuleList(linear(*sizes) for sizes in self._layer_sizes())
        self.norms = nn.ModuleList(map(nn.LayerNorm, hidden)) if layer_norm else None

    def _layer_sizes(self) -> list[tuple[int, int]]:
        """Returns each layer's number of inputs and of outputs."""
        *inputs, _ = self.widths
        if self.sees_input:
            inputs[1:-1] = [width + inputs[0] for width in inputs[1:-1]]
        return list(zip(inputs, self.widths[1:], strict=True))

    def forward(self, observation: Any) -> Tensor:
        inputs = self.encoder(observation)
        x = inputs = inputs.expand(self.ensemble, -1, -1) if self.ensemble else inputs
        *hidden, last = self.layers
        for i, layer in enumerate(hidden):
            x = layer(torch.cat([x, inputs], -1) if self.sees_input and i else x)
            x = _ACTIVATIONS[self.activation](self.norms[i](x) if self.norms else x)
        output: Tensor = last(x)
        return output

    def __repr__(self) -> str:
        count = f"{self.ensemble} x " if self.ensemble else ""
        name, norm = "D2rl" if self.sees_input else "Mlp", "layer norm, " if self.norms else ""
        return f"{count}{name}({' > '.join(map(str, self.widths))}, {norm}{self.activation})"
