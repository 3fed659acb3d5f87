"""The built-in MLP, and the test of whether the compiled kernels may stand in for one."""

import functools
from collections.abc import Sequence
from types import BuiltinFunctionType
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.nn import functional

from hucc import _native
from hucc.core.spaces import Spaces
from hucc.core.torch_private import own_parameters
from hucc.models.encoder import Encoder
from hucc.models.ensemble import Linears
from hucc.models.originals import has_original_methods, is_original_module
from hucc.models.recurrent import Recurrent

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "gelu": functional.gelu}
_NORM_EPSILON = 1e-5  # the kernels' own, and nn.LayerNorm's default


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

    def compiled(
        self, path: str, locker: _native.ModelLocker, instruction_set: str
    ) -> _native.Function:
        """Returns the forward pass in SIMD kernels, using the locker's weights under `path`.

        Ask `why_not_compiled` first.
        """
        last = len(self.layers) - 1
        layers = [
            _native.MlpLayer(
                f"{path}.layers.{i}",
                width,
                _native.Activation[self.activation if i < last else "none"],
                self.sees_input and 0 < i < last,
                f"{path}.norms.{i}" if self.norms and i < last else "",
            )
            for i, width in enumerate(self.widths[1:])
        ]
        return _native.Mlp(self.encoder.compiled(), layers, locker, instruction_set)

    def __repr__(self) -> str:
        count = f"{self.ensemble} x " if self.ensemble else ""
        name, norm = "D2rl" if self.sees_input else "Mlp", "layer norm, " if self.norms else ""
        return f"{count}{name}({' > '.join(map(str, self.widths))}, {norm}{self.activation})"


def why_not_compiled(module: Any) -> str | None:
    """Returns None if the kernels compute exactly what the module does, and otherwise the reason.

    The actors and the evaluation ask this. It accepts only what it knows: an Mlp,
    or a Recurrent around one, whose every part is of the class and the shape that hucc builds.
    """
    if type(module) is Recurrent:
        return _why_not_recurrent(module) or why_not_compiled(module.torso)
    if not is_original_module(module, Mlp):
        return "it has a hook, or code of its own"
    if not _is_plain_encoder(module.encoder, module.widths[0]):
        return "its encoder was edited"
    if not isinstance(functional.linear, BuiltinFunctionType):
        return "torch's linear function was replaced"
    layers, norms, sizes = module.layers, module.norms, module._layer_sizes()
    if type(layers) is not nn.ModuleList or len(layers) != len(sizes):
        return "its list of layers was edited"
    kind, members = (Linears, (module.ensemble,)) if module.ensemble else (nn.Linear, ())
    for i, (layer, (inputs, outputs)) in enumerate(zip(layers, sizes, strict=True)):
        if not _is_plain(layer, kind, weight=(*members, outputs, inputs), bias=(*members, outputs)):
            return f"layers.{i} was edited, or has a hook"
    if norms and not _are_plain_norms(norms, module.widths[1:-1]):
        return "its norms were edited, or have a hook"
    return None


def _why_not_recurrent(module: Any) -> str | None:
    if not is_original_module(module, Recurrent, "unroll"):
        return "it has a hook, or code of its own"
    (depth, _, width), lstm, head = module.state_shape, module.lstm, module.head
    shapes = {
        f"{name}_{side}_l{layer}": shape
        for name, shape in (("weight", (4 * width, width)), ("bias", (4 * width,)))
        for side in ("ih", "hh")
        for layer in range(depth)
    }
    if not (
        _is_plain(lstm, nn.LSTM, **shapes)
        and lstm.num_layers == depth
        and not (lstm.batch_first or lstm.bidirectional or lstm.proj_size or lstm.dropout)
    ):
        return "its LSTM was edited, or has a hook"
    outputs = getattr(head, "out_features", 0)
    if not _is_plain(head, nn.Linear, weight=(outputs, width), bias=(outputs,)):
        return "its head was edited, or has a hook"
    return None


def _is_plain_encoder(encoder: Any, width: int) -> bool:
    return (
        type(encoder) is Encoder
        and encoder.width == width
        and has_original_methods(encoder, "__call__", "layout.flatten")
        and all(has_original_methods(each, "apply") for each in encoder.encodings.values())
    )


def _are_plain_norms(norms: Any, widths: Sequence[int]) -> bool:
    is_list = type(norms) is nn.ModuleList and len(norms) == len(widths)
    return is_list and all(
        _is_plain(norm, nn.LayerNorm, weight=(width,), bias=(width,)) and norm.eps == _NORM_EPSILON
        for norm, width in zip(norms, widths, strict=True)
    )


def _is_plain(layer: Any, kind: type[nn.Module], **shapes: tuple[int, ...]) -> bool:
    """Whether it is an original layer of this kind, with float32 parameters of these shapes."""
    if not is_original_module(layer, kind):
        return False
    parameters = own_parameters(layer)
    for name, shape in shapes.items():
        tensor: Any = parameters.get(name)
        is_dense = type(tensor) is nn.Parameter and tensor.layout is torch.strided
        if not (is_dense and tensor.dtype is torch.float32 and tensor.shape == shape):
            return False
    return True
