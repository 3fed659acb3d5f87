"""However an MLP is edited or called, the learner and the actors compute what torch does."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.utils.flop_counter import FlopCounterMode

from hucc import _native
from hucc.agents.sac.losses import squashed_sample
from hucc.core.spaces import Spaces
from hucc.models.backprop import Kernels, compiled_backprop
from hucc.models.encoder import Encoder, Encoding
from hucc.models.inference import Inference
from hucc.models.mlp import Mlp, why_not_compiled
from hucc.models.recurrent import Recurrent

IO = Spaces(Box(-1, 1, (3,)), Box(-1, 1, (4,)))
X = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))


def in_kernels():
    return compiled_backprop(Kernels(_native.instruction_sets()[0], _native.ThreadPool(1)))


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


# The kernels can follow these.
KNOWN_EDITS = {
    "none": lambda *_: None,
    "activation": lambda net, _: setattr(net, "activation", "relu"),
    "gelu": lambda net, _: setattr(net, "activation", "gelu"),
    "a new Linear": layer(1, lambda: nn.Linear(4, 4)),
    "tied weights": lambda net, _: setattr(net.layers[2], "weight", net.layers[1].weight),
    "a transposed weight": transpose,
    "added norms": norms(nn.LayerNorm),
    "a scaled input": lambda net, _: net.encoder.encodings.update(obs=Encoding(0.5)),
}
OTHER_EDITS = {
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


@pytest.mark.parametrize("edit", KNOWN_EDITS | OTHER_EDITS)
def test_an_edited_mlp_learns_and_acts_as_in_torch(edit, monkeypatch):
    net = mlp().eval()
    with in_kernels():
        assert "_Layers" in net(X).grad_fn.name()
    (KNOWN_EDITS | OTHER_EDITS)[edit](net, monkeypatch)
    net.eval()

    def results():
        y = net(X)
        return y, torch.autograd.grad(y.square().sum(), [*net.parameters()], allow_unused=True)

    expected = results()
    with in_kernels():
        torch.testing.assert_close(results(), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(acted(net), expected[0].detach(), rtol=1e-4, atol=1e-5)
    assert (why_not_compiled(net) is None) == (edit in KNOWN_EDITS)


def test_another_dtype_is_left_to_torch():
    assert why_not_compiled(mlp().double()) == "layers.0 was edited, or has a hook"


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
    assert (why_not_compiled(net) is None) == (edit == "none")


def second_derivative(function, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    return slope, torch.autograd.grad(slope.square().sum(), x)


def forward_mode(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


def under(context):
    def use(function, x):
        with context():
            return function(x)

    return use


def flops(function, x):
    with FlopCounterMode(display=False) as counter:
        function(x)
    return counter.get_total_flops()


USES = {
    "a second derivative": second_derivative,
    "vmap": lambda function, x: torch.vmap(function)(torch.stack([x, -x])),
    "jacrev": lambda function, x: torch.func.jacrev(function)(x),
    "a transform around it": lambda function, x: torch.vmap(lambda k: k * function(x))(x[0]),
    "batched gradients": functools.partial(torch.autograd.functional.jacobian, vectorize=True),
    "forward mode": forward_mode,
    "autocast": under(lambda: torch.autocast("cpu", torch.bfloat16)),
    "inference mode": under(torch.inference_mode),
    "a FLOP counter": flops,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("options", [{}, {"sees_input": True, "ensemble": 2}], ids=str)
def test_each_use_of_an_mlp_gives_torchs_result(use, options):
    net = mlp(**options)
    expected = USES[use](net, X)
    with in_kernels():
        torch.testing.assert_close(USES[use](net, X), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("noise", [X[:, :2], X[0, :2]], ids=["own noise", "shared noise"])
def test_each_use_of_a_squashed_sample_gives_torchs_result(use, noise):
    def sample(moments):
        return torch.cat(squashed_sample(moments, noise), -1)

    moments = mlp()(X).detach()
    expected = USES[use](sample, moments)
    with in_kernels():
        torch.testing.assert_close(USES[use](sample, moments), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("other", [torch.Tensor.clone, nn.Parameter])
def test_a_second_derivative_at_other_weights_uses_those(other):
    net = mlp()
    weights = {name: other(2 * each.detach()) for name, each in net.named_parameters()}
    call = functools.partial(torch.func.functional_call, net, weights)
    expected = second_derivative(call, X)
    with in_kernels():
        torch.testing.assert_close(second_derivative(call, X), expected, rtol=1e-4, atol=1e-4)


def test_a_network_that_takes_its_own_output_has_torchs_differentiable_gradient():
    net, results = mlp(), []
    net.layers[2].weight = net.layers[1].weight
    for context in (contextlib.nullcontext, in_kernels):
        with context():
            loss = net(net(X)[:, :3]).sum()
            results.append(torch.autograd.grad(loss, [*net.parameters()], create_graph=True))
    torch.testing.assert_close(*results)
