"""The compiled backward pass and the lean Adam, against torch's own."""

import copy

import pytest
import torch
from gymnasium.spaces import Box

from hucc import _native
from hucc.agents.sac.losses import squashed_sample
from hucc.core.spaces import Spaces
from hucc.models.adam import Adam
from hucc.models.backprop import Kernels, compiled_backprop
from hucc.models.mlp import Mlp
from hucc.models.optimizers import clip_gradients, frozen_parameters, minimize_mean


def network(inputs, hidden, outputs, *more):
    torch.manual_seed(0)
    return Mlp(Spaces(Box(-1, 1, (inputs,)), Box(-1, 1, (outputs,))), hidden, *more)


def best_kernels():
    return compiled_backprop(Kernels(_native.instruction_sets()[0], _native.ThreadPool(1)))


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
@pytest.mark.parametrize(
    ("rows", "threads", "arguments"),
    [
        (1, 1, (1, [], 1, "relu")),
        (37, 1, (5, [7, 18], 3, "tanh")),
        (256, 1, (4, [64, 64], 1, "relu", False, 2)),
        (601, 1, (9, [33, 9, 9], 6, "relu", True)),
        (301, 3, (20, [130, 130], 2, "tanh", True)),
        (301, 2, (20, [100, 100], 1, "tanh", True, 3)),
        (301, 4, (20, [100, 100], 1, "tanh", False, 2)),
    ],
)
def test_outputs_and_gradients_equal_torchs(instruction_set, rows, threads, arguments):
    model = network(*arguments)
    x = torch.randn(rows, arguments[0], requires_grad=True)
    dy = torch.randn_like(model(x))

    def results():
        y = model(x)
        return y, *torch.autograd.grad(y, [x, *model.parameters()], dy)

    expected = results()
    with compiled_backprop(Kernels(instruction_set, _native.ThreadPool(threads))):
        got = results()
        with torch.no_grad():
            unrecorded = model(x)
    assert "_Layers" in got[0].grad_fn.name()
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    assert torch.equal(unrecorded, got[0])


def test_a_gradient_penalty_equals_torchs():
    model, x = network(3, [8], 1, "tanh"), torch.randn(5, 3, requires_grad=True)

    def results():
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), model.layers[0].weight)

    expected = results()
    with best_kernels():
        torch.testing.assert_close(results(), expected)


def test_a_copy_and_new_parameters_are_followed():
    model, x = network(3, [8], 2, "relu"), torch.randn(5, 3)
    with best_kernels():
        before, twin = model(x), copy.deepcopy(model)
        model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()}, assign=True)
        after = model(x)
        assert torch.equal(twin(x), before)
    torch.testing.assert_close(after, model(x))


def test_a_network_held_fixed_passes_gradients_on_and_takes_none():
    model, x = network(3, [8], 1, "tanh"), torch.randn(5, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(model(x).sum(), x)
    with best_kernels(), frozen_parameters(Adam(model.parameters())):
        y = model(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, expected)
    assert all(each.requires_grad and each.grad is None for each in model.parameters())


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
@pytest.mark.parametrize("shape", [(1, 1), (256, 1), (37, 5, 3)])
def test_a_squashed_sample_and_its_gradient_equal_torchs(instruction_set, shape):
    torch.manual_seed(0)
    noise, d_action, d_log_prob = torch.randn(3, *shape)
    moments = 4 * torch.randn(*shape[:-1], 2 * shape[-1])  # many deviations are out of range
    moments[0, ..., 0] = 100

    def results(moments):
        outputs = squashed_sample(moments.requires_grad_(), noise.to(moments.dtype))
        total = (outputs[0] * d_action + outputs[1] * d_log_prob).sum()
        return *outputs, *torch.autograd.grad(total, moments)

    expected = [each.float() for each in results(moments.double())]
    with compiled_backprop(Kernels(instruction_set, _native.ThreadPool(1))):
        got = results(moments)
        assert "_Sample" in squashed_sample(moments.flatten(0, -2))[0].grad_fn.name()
        assert squashed_sample(torch.tensor([[0, torch.nan]]))[1].isnan()
    torch.testing.assert_close(list(got), expected, rtol=1e-5, atol=1e-5)


def test_adam_equals_torchs_even_when_a_gradient_is_missing_or_its_state_is_replaced():
    ours, theirs = network(3, [8], 1, "tanh"), network(3, [8], 1, "tanh")
    settings = 0.01, (0.8, 0.9), 1e-6, 0.1
    pairs = [
        (ours, Adam(ours.parameters(), *settings)),
        (theirs, torch.optim.Adam(theirs.parameters(), *settings)),
    ]
    for step in range(14):
        x = torch.randn(5, 3)
        for model, optimizer in pairs:
            if step == 2:
                optimizer.state.clear()
            if step == 4:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            minimize_mean(model.layers[0](x) if step in (7, 8) else model(x), optimizer)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(*(optimizer.state_dict()["state"] for _, optimizer in pairs))


@pytest.mark.parametrize("option", ["amsgrad", "maximize", "lr", "second group"])
def test_adam_follows_its_groups_options_and_runs_each_hook_once(option):
    models, optimizers, calls = [network(3, [8], 1, "tanh") for _ in range(2)], [], []
    for model, kind in zip(models, (Adam, torch.optim.Adam), strict=True):
        optimizers.append(optimizer := kind(model.layers[0].parameters(), 0.1, (0.5, 0.5)))
        optimizer.register_step_pre_hook(lambda *_, kind=kind: calls.append((kind, "pre")))
        optimizer.register_step_post_hook(lambda *_, kind=kind: calls.append((kind, "post")))
        if option == "second group":
            optimizer.add_param_group({"params": model.layers[1].parameters(), "lr": 0.01})
        else:
            optimizer.param_groups[0][option] = 0.03 if option == "lr" else True
    for step in range(6):
        x = torch.randn(5, 3) / (1 + step)
        for model, optimizer in zip(models, optimizers, strict=True):
            minimize_mean(model(x), optimizer)
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())
    assert calls == 6 * [(k, when) for k in (Adam, torch.optim.Adam) for when in ("pre", "post")]


@pytest.mark.parametrize("limit", [0.1, 100])
def test_clipping_equals_torchs(limit):
    ours, theirs = ([torch.zeros(n, requires_grad=True) for n in (3, 5, 2)] for _ in range(2))
    for own, other in zip(ours[:2], theirs, strict=False):
        own.grad = torch.linspace(-1, 2, len(own))
        other.grad = own.grad.clone()
    clip_gradients(ours, limit)
    torch.nn.utils.clip_grad_norm_(theirs, limit)
    torch.testing.assert_close([each.grad for each in ours], [each.grad for each in theirs])
