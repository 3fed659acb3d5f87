"""However an MLP is edited, the actors compute what torch does."""

import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn
from torch.nn.utils import parametrizations, prune

from hucc.core.spaces import Spaces
from hucc.models.encoder import Encoder, Encoding
from hucc.models.inference import Inference
from hucc.models.mlp import Mlp
from hucc.models.recurrent import Recurrent

IO = Spaces(Box(-1, 1, (3,)), Box(-1, 1, (4,)))
X = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))


def mlp(**options):
    torch.manual_seed(0)
    return Mlp(IO, [4, 4], "tanh", **options)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Cubed(Encoder):
    def __call__(self, observation):
        return super().__call__(observation) ** 3


class Shifted(Encoding):
    def apply(self, values):
        return values + 1


class Negated(Mlp):
    def forward(self, observation):
        return -super().forward(observation)


def layer(index, make):
    return lambda net, _: net.layers.__setitem__(index, make())


def norms(make):
    return lambda net, _: setattr(net, "norms", nn.ModuleList([make(4), make(4)]))


def doubling(owner, name):
    def edit(_, monkeypatch):
        original = getattr(owner, name)
        doubled = functools.wraps(original)(lambda *given: 2 * original(*given))
        monkeypatch.setattr(owner, name, doubled)

    return edit


def widen(net, _):
    net.layers[0], net.layers[1] = nn.Linear(3, 9), nn.Linear(9, 4)


def transpose(net, _):
    net.layers[1].weight.data = net.layers[1].weight.data.T


EDITS = {
    "none": lambda *_: None,
    "activation": lambda net, _: setattr(net, "activation", "relu"),
    "gelu": lambda net, _: setattr(net, "activation", "gelu"),
    "a new Linear": layer(1, lambda: nn.Linear(4, 4)),
    "tied weights": lambda net, _: setattr(net.layers[2], "weight", net.layers[1].weight),
    "a transposed weight": transpose,
    "added norms": norms(nn.LayerNorm),
    "a scaled input": lambda net, _: net.encoder.encodings.update(obs=Encoding(0.5)),
    "a subclass": lambda net, _: setattr(net, "__class__", Negated),
    "a subclassed layer": layer(1, lambda: Doubled(4, 4)),
    "no bias": layer(1, lambda: nn.Linear(4, 4, bias=False)),
    "other widths": widen,
    "added layers": lambda net, _: net.layers.extend([nn.Linear(4, 4), nn.Linear(4, 4)]),
    "a removed layer": lambda net, _: net.layers.__delitem__(1),
    "an encoder": lambda net, _: setattr(net, "encoder", Cubed(IO.observation)),
    "an encoding": lambda net, _: net.encoder.encodings.update(obs=Shifted()),
    "an assigned forward": lambda net, _: setattr(net.layers[1], "forward", torch.sin),
    "batch norms": norms(nn.BatchNorm1d),
    "another epsilon": norms(functools.partial(nn.LayerNorm, eps=0.5)),
    "norms without weights": norms(functools.partial(nn.LayerNorm, elementwise_affine=False)),
    "a hook": lambda net, _: net.layers[0].register_forward_hook(lambda *given: -given[2]),
    "a global hook": lambda _, monkeypatch: monkeypatch.setitem(
        torch.nn.modules.module._global_forward_hooks, -1, lambda *given: 2 * given[2]
    ),
    "a parametrization": lambda net, _: parametrizations.orthogonal(net.layers[1]),
    "pruning": lambda net, _: prune.l1_unstructured(net.layers[1], "weight", 0.5),
    "a patched Linear": doubling(nn.Linear, "forward"),
    "a patched Mlp": doubling(Mlp, "forward"),
    "a patched Encoder": doubling(Encoder, "__call__"),
    "a patched function": doubling(nn.functional, "linear"),
}


def acted(network, **state):
    inference = Inference.of(nn.ModuleDict({"q": network}), len(X))
    return inference.network(0, "q", IO)({"obs": X.numpy(), **state})["output"]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_mlp_acts_as_in_torch(edit, monkeypatch):
    net = mlp()
    EDITS[edit](net, monkeypatch)
    expected = net.eval()(X).detach()
    np.testing.assert_allclose(acted(net), expected, rtol=1e-4, atol=1e-5)


class Forgetful(nn.LSTM):
    def forward(self, inputs, state):
        return super().forward(inputs)


RECURRENT_EDITS = {
    "none": lambda net: None,
    "torso": lambda net: net.torso.layers.__setitem__(1, Doubled(4, 4)),
    "head": lambda net: setattr(net, "head", Doubled(4, 4)),
    "a head without bias": lambda net: setattr(net, "head", nn.Linear(4, 4, bias=False)),
    "lstm": lambda net: setattr(net, "lstm", Forgetful(4, 4)),
    "an lstm without bias": lambda net: setattr(net, "lstm", nn.LSTM(4, 4, bias=False)),
    "a hook": lambda net: net.lstm.register_forward_pre_hook(lambda _, x: (-x[0], x[1])),
}


@pytest.mark.parametrize("edit", RECURRENT_EDITS)
def test_an_edited_recurrent_network_acts_as_in_torch(edit):
    net, hidden = Recurrent(mlp(), 4, 1, 4, 0), torch.randn(5, 1, 2, 4)
    RECURRENT_EDITS[edit](net)
    expected = net(X, hidden)[0].detach()
    np.testing.assert_allclose(acted(net, hidden=hidden.numpy()), expected, atol=1e-5)
