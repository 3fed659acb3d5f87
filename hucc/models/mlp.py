import functools
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from hucc import _native
from hucc.core.spaces import Spaces
from hucc.core.torch_private import module_hooks
from hucc.models.backprop import CompiledLayers, kernels_for
from hucc.models.encoder import Encoder
from hucc.models.ensemble import Linears

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "gelu": nn.functional.gelu}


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
        self._concats_input = [sees_input and 0 < i < len(hidden) for i in range(len(hidden) + 1)]
        linear = functools.partial(Linears, ensemble) if ensemble else nn.Linear
        self.layers = nn.ModuleList(
            linear(self.widths[i] + concats * self.widths[0], self.widths[i + 1])
            for i, concats in enumerate(self._concats_input)
        )
        self.norms = nn.ModuleList(map(nn.LayerNorm, hidden)) if layer_norm else None
        self.uses_compiled_backprop = not layer_norm and activation != "gelu"
        self._compiled_layers = CompiledLayers(activation)

    def forward(self, observation: Any) -> Tensor:
        if not self.uses_compiled_backprop:
            return self._plain(self.encoder(observation))
        layers: Any = self.layers
        x = self.encoder(observation)
        if not (kernels_for(x) and self._has_plain_layers()):
            return self._plain(x)
        parameters = [each for layer in layers for each in (layer.weight, layer.bias)]
        return self._compiled_layers(x, parameters, self._plain)

    def _has_plain_layers(self) -> bool:
        """The kernels would skip a layer's hooks, and the forward pass of a replaced layer."""
        if all(
            type(each) in (nn.Linear, Linears) and not module_hooks(each) for each in self.layers
        ):
            return True
        self._compiled_layers.announce("has a layer with a hook, or a layer that was replaced")
        return False

    def _plain(self, inputs: Tensor) -> Tensor:
        *hidden, last = self.layers
        activate = _ACTIVATIONS[self.activation]
        x = inputs
        if self.ensemble:
            x = inputs = x.expand(self.ensemble, -1, -1)
        for i, layer in enumerate(hidden):
            x = layer(torch.cat([x, inputs], -1) if self._concats_input[i] else x)
            x = activate(self.norms[i](x) if self.norms else x)
        output: Tensor = last(x)
        return output

    def compiled(
        self, path: str, locker: _native.ModelLocker, instruction_set: str
    ) -> _native.Function:
        """Returns the forward pass in SIMD kernels, using the locker's weights under `path`."""
        activations = [self.activation] * (len(self.layers) - 1) + ["none"]
        layers = [
            _native.MlpLayer(
                f"{path}.layers.{i}",
                self.widths[i + 1],
                _native.Activation[name],
                self._concats_input[i],
                f"{path}.norms.{i}" if i < len(self.norms or ()) else "",
            )
            for i, name in enumerate(activations)
        ]
        return _native.Mlp(self.encoder.compiled(), layers, locker, instruction_set)

    def __repr__(self) -> str:
        name = f"{self.ensemble} x " * bool(self.ensemble) + ("D2rl" if self.sees_input else "Mlp")
        norm = "layer norm, " * bool(self.norms)
        return f"{name}({' > '.join(map(str, self.widths))}, {norm}{self.activation})"
