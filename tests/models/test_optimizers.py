"""Optimiser steps and gradient clipping, against torch's own."""

import copy

import pytest
import torch
from gymnasium.spaces import Box

from hucc.core.spaces import Spaces
from hucc.models.adam import Adam
from hucc.models.mlp import Mlp
from hucc.models.optimizers import clip_gradients, frozen_parameters, minimize_mean


def network(inputs, hidden, outputs, *more):
    torch.manual_seed(0)
    return Mlp(Spaces(Box(-1, 1, (inputs,)), Box(-1, 1, (outputs,))), hidden, *more)


def test_a_network_held_fixed_passes_gradients_on_and_takes_none():
    model, x = network(3, [8], 1, "tanh"), torch.randn(5, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(model(x).sum(), x)
    with frozen_parameters(Adam(model.parameters())):
        y = model(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, expected)
    assert all(each.requires_grad and each.grad is None for each in model.parameters())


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
