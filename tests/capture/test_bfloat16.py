"""A record in bfloat16 rounds the operands of its layers' wide products, and nothing else.

A CPU without bfloat16 emulates the same arithmetic.
"""

import signal

import pytest
import torch
from helpers import same_weights, tiny
from plain_learner import how
from small_agents import AGENTS
from torch import nn

import hucc
from hucc import _native
from hucc.capture.program import build_program
from hucc.capture.recorder import Recorder
from hucc.training.updates import updater


def rounded(x):
    return x.detach().bfloat16().float()


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_a_wide_layer_and_its_gradients_are_rounded_but_no_narrow_layer_or_loss(instruction_set):
    torch.manual_seed(0)
    wide, narrow = nn.Linear(35, 48), nn.Linear(48, 3)
    x, mixer = torch.randn(33, 35, requires_grad=True), torch.randn(48, 48)
    dy = torch.randn(33, 48)

    def passes():
        y = wide(x)
        gradients = torch.autograd.grad(y, [x, wide.weight, wide.bias], dy)
        return [y, *gradients, narrow(y), y @ mixer]

    recorder = Recorder(torch.device("cpu"))
    y, dx, dw, db, out, mixed = found = recorder.record(passes)
    program = build_program(recorder.trace, instruction_set, _native.ThreadPool(1), bfloat16=True)
    exact = [each.detach().clone() for each in found]
    program.native.run()

    def assert_close(*pair):
        torch.testing.assert_close(*pair, rtol=1e-5, atol=2e-5)

    assert_close(y, rounded(x) @ rounded(wide.weight).T + wide.bias)
    assert_close(dx, rounded(dy) @ rounded(wide.weight))
    assert_close(dw, rounded(dy).T @ rounded(x))
    assert_close([db, out, mixed], [dy.sum(0), narrow(y), y @ mixer])
    assert (y - exact[0]).abs().max() > 1e-3
    program.in_float32.native.run()
    assert_close(found, exact)


@pytest.mark.slow
def test_neither_checks_nor_recording_again_change_a_bit(tmp_path, monkeypatch):
    wide = {"model": {"hidden": [32, 32]}, "replay": {"batch_size": 32}}
    exact = tiny(deterministic=True, max_steps=600, **AGENTS["sac"]).with_changes(wide)
    config = exact.with_changes({"learner": {"precision": "bfloat16"}})
    hucc.train(exact, tmp_path / "exact")
    hucc.train(config, tmp_path / "plain")
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 0.01)
    with hucc.setup_training(config) as setup:
        setup.learner.every(4, lambda: None)
        hucc.train(setup, tmp_path / "checked")
    assert how(tmp_path / "plain").startswith("captured")
    assert same_weights(tmp_path / "plain", tmp_path / "checked")
    assert not same_weights(tmp_path / "plain", tmp_path / "exact")


@pytest.mark.parametrize(("agent", "graph"), [("r2d2", "auto"), ("ppo", "auto"), ("r2d2", False)])
@pytest.mark.slow
def test_a_run_that_is_stopped_resumes_bit_for_bit(tmp_path, agent, graph):
    sizes = {"max_steps": 512, "model": {"hidden": [32, 32]}, "eval": {"interval": None}}
    exact = tiny(deterministic=True, learner={"graph": graph}, **AGENTS[agent]).with_changes(sizes)
    if agent == "r2d2":
        sizes = {"agent": {"lstm_width": 32}, "replay": {"warmup": 50, "samples_per_insert": 4}}
        exact = exact.with_changes(sizes)
    config = exact.with_changes({"learner": {"precision": "bfloat16"}})
    hucc.train(exact, tmp_path / "exact")
    hucc.train(config, tmp_path / "whole")
    with hucc.setup_training(config) as setup:
        resume, signals = setup.source.resume, [signal.SIGINT]

        def resume_or_stop():
            if setup.source.steps >= 350 and signals:
                signal.raise_signal(signals.pop())
            resume()

        setup.source.resume = resume_or_stop
        with pytest.raises(KeyboardInterrupt):
            hucc.train(setup, tmp_path / "parts")
    hucc.train(config, tmp_path / "parts")
    assert how(tmp_path / "parts").count("captured" if graph else "runs in torch") == 2
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
    assert not same_weights(tmp_path / "whole", tmp_path / "exact")
