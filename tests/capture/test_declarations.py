"""Only declared code is captured, and only if it keeps its promise."""

import itertools
import random
import re
import time

import numpy as np
import pytest
import small_agents
import torch
from helpers import same_weights, tiny
from plain_learner import Plain, how, trained
from torch import nn

import hucc
from hucc_launch.folders.metrics import read_metrics


def test_only_declared_code_is_captured_and_the_log_names_the_line_to_add(tmp_path):
    trained(tmp_path / "auto", lambda self, loss: 2.0, declared=False)
    assert re.fullmatch(
        "runs in torch, because Scaled is not declared .* `capturable = True` to the class Scaled.",
        how(tmp_path / "auto"),
    )
    trained(tmp_path / "true", lambda self, loss: 2.0, declared=False, learner={"graph": True})
    assert how(tmp_path / "true").startswith("captured")


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


@torch.no_grad()
def helper(loss):
    return sum(loss * factor for factor in (1, 2))


class Gate(nn.Module):
    def forward(self, x):
        return x.sigmoid()


class DeclaredGate(Gate):
    capturable = True

    def forward(self, x):
        return x.tanh()


class ExtendedGate(DeclaredGate):
    def forward(self, x):
        return 2 * super().forward(x)


class GateOnUndeclared(Gate):
    capturable = True

    def forward(self, x):
        return 2 * super().forward(x)


def patched_gate():
    gate = nn.Identity()
    gate.forward = helper
    return gate


@pytest.mark.parametrize(
    ("part", "logged"),
    [
        (lambda: helper, "captured"),
        (lambda: Doubled.apply, "captured"),
        (DeclaredGate, "captured"),
        (type("Inherited", (DeclaredGate,), {}), "captured"),
        (Gate, "to the class Gate"),
        (ExtendedGate, "to the class ExtendedGate"),
        (GateOnUndeclared, "to the class Gate"),
        (
            patched_gate,
            r"helper at capture/test_declarations.py:\d+ is in no class",
        ),
    ],
)
def test_a_declaration_covers_its_own_class_and_the_functions_that_it_calls(tmp_path, part, logged):
    def prepare(setup):
        setup.learner.part = part()

    trained(tmp_path, lambda self, loss: self.part(loss), prepare, max_steps=400)
    assert re.search(logged, how(tmp_path))


CALLS, GENERATOR = 0, np.random.default_rng(0)


def counts(self, loss):
    self.count += 1
    return 1.0 if self.count < 20 else 0.5


def counts_in_a_global(self, loss):
    global CALLS
    CALLS += 1
    return 1.0


def counts_in_the_class(self, loss):
    type(self).calls = getattr(self, "calls", 0) + 1
    return 1.0


def counts_in_a_module(self, loss):
    small_agents.calls = getattr(small_agents, "calls", 0) + 1
    return 1.0


def counts_in_the_network(self, loss):
    self.network.calls = getattr(self.network, "calls", 0) + 1
    return 1.0


def counter(count=0):
    def advance():
        nonlocal count
        count += 1
        return count

    return advance


ADVANCE, PHASES = counter(), itertools.cycle(range(1000))


def counts_in_an_array(self, loss):
    self.array += 1
    return 1.0


def steps_a_scheduler(self, loss):
    if not hasattr(self, "scheduler"):
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 30)
    else:
        self.scheduler.step()
    return 1.0


@pytest.mark.parametrize(
    ("scale", "reason"),
    [
        (counts, r"it changes learner\.count in Python"),
        (counts_in_a_global, "it changes CALLS in Python"),
        (counts_in_the_class, r"it changes Scaled\.calls in Python"),
        (counts_in_a_module, r"it changes small_agents\.calls in Python"),
        (counts_in_the_network, r"it changes model\.q\.calls"),
        (lambda self, loss: 1 + (ADVANCE() == 1000), "it changes ADVANCE"),
        (lambda self, loss: 1 + (next(PHASES) == 999), "it changes PHASES"),
        (counts_in_an_array, r"it changes learner\.array"),
        (steps_a_scheduler, r"it changes learner\.scheduler"),
        (lambda self, loss: self.seen.append(loss.detach()) or 1, r"it changes learner\.seen"),
        (lambda self, loss: 1 + (GENERATOR.random() < 0.01), "it changes GENERATOR"),
        (lambda self, loss: 1 + (np.random.rand() < 0.01), "it changes NumPy's global generator"),
        (lambda self, loss: 1 + (random.random() < 0.01), "the generator of the module random"),
        (
            lambda self, loss: 1 + time.perf_counter() % 1,
            r"keeps changing: .*learner.py:\d+",
        ),
        (
            lambda self, loss: 1 if loss < 0.5 else 2,
            r"test_declarations.py:\d+ reads a tensor's value",
        ),
        (lambda self, loss: loss.item(), r"declarations.py:\d+ reads a tensor"),
        (lambda self, loss: loss.detach().numpy().item(), r"reads a tensor with numpy\(\)"),
        (lambda self, loss: loss.tolist(), r"reads a tensor with tolist\(\)"),
        (
            lambda self, loss: loss.detach().long().view(1).bincount().sum(),
            r"declarations.py:\d+ calls bincount, whose result's shape depends on the data",
        ),
    ],
)
def test_declared_code_that_a_record_would_freeze_runs_in_torch(tmp_path, scale, reason):
    trained(tmp_path / "auto", scale, max_steps=400)
    assert re.fullmatch(f"runs in torch, because .*{reason}.*", how(tmp_path / "auto"))
    with pytest.raises(hucc.ConfigError, match=f"learner.graph: .*{reason}.* learner.graph=auto"):
        trained(tmp_path / "true", scale, learner={"graph": True})


def test_an_undeclared_learner_gets_every_update_once_and_learns_what_it_did(tmp_path):
    setup = trained(tmp_path / "auto", counts, declared=False)
    trained(tmp_path / "false", counts, learner={"graph": False})
    assert setup.learner.count == read_metrics(tmp_path / "auto")[-1]["train/updates"] > 20
    assert same_weights(tmp_path / "auto", tmp_path / "false")


def test_a_counter_in_a_tensor_is_captured(tmp_path):
    def scale(self, loss):
        return torch.where(self.steps.add_(1) < 20, 1.0, 0.0)

    setup = trained(tmp_path, scale, lambda setup: setattr(setup.learner, "steps", torch.zeros(())))
    assert how(tmp_path).startswith("captured")
    assert setup.learner.steps == read_metrics(tmp_path)[-1]["train/updates"] > 20
    assert not any(each.grad.any() for each in setup.model.parameters())


def test_a_deterministic_run_that_left_the_record_stays_in_torch_when_it_resumes(tmp_path):
    trained(tmp_path, counts)
    with hucc.setup_training(tiny(max_steps=1000, deterministic=True)) as setup:
        setup.learner = Plain(setup)
        hucc.train(setup, tmp_path)
    assert how(tmp_path).count("it changes learner.count") == 2
