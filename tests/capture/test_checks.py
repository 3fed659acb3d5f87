"""A record that differs from torch is not used, or fails the run."""

import itertools

import pytest
import torch
from helpers import record, same_weights, tiny
from plain_learner import how, trained
from torch import nn

import hucc
from hucc.capture.driver import Record, record_call
from hucc.core.errors import RecordError
from hucc.training.updates import updater


def switching_after(calls):
    """Breaks the contract where no snapshot shows it."""
    counter = itertools.count()
    return lambda self, loss: 1.0 if next(counter) < calls else 2.0


@pytest.mark.parametrize("has_callback", [False, True])
def test_a_broken_contract_fails_the_run_and_its_updates_are_not_saved(tmp_path, has_callback):
    changes = {"callbacks": ["hucc:Callback"] * has_callback, "eval": {"interval": 500}}
    message = r"learner.py:\d+ no longer does .* The last \d+ updates may be wrong.* declared"
    with pytest.raises(RecordError, match=message):
        trained(tmp_path, switching_after(3), **changes)
    assert record(tmp_path)["state"] == "failed"
    assert not list(tmp_path.glob("checkpoints/0*.npz"))


def test_a_record_is_checked_long_before_the_run_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 0.01)
    with pytest.raises(RecordError):
        trained(tmp_path, switching_after(6), max_steps=10**9, eval={"interval": None})


@pytest.mark.parametrize("spoilt", ["layers.2.bias", "layers.0.weight"])
def test_one_tensor_whose_step_is_a_few_percent_off_fails_the_run(tmp_path, monkeypatch, spoilt):
    class Spoiling:
        """A program that takes a step that is 3% too long in one tensor, once it is in use."""

        def __init__(self, native, tensor):
            self.native, self.tensor = native, tensor.detach()

        def run(self):
            before = self.tensor.clone()
            self.native.run()
            self.tensor += 0.03 * (self.tensor - before)

    check = updater.Updater.check

    def check_spoilt(self):
        graph = self._capture.graph
        program, tensor = graph.program, self._setup.model["q"].get_parameter(spoilt)
        graph.program = program._replace(native=Spoiling(program.native, tensor))
        check(self)

    monkeypatch.setattr(updater.Updater, "check", check_spoilt)
    with pytest.raises(RecordError, match=r"disagreed on a tensor that .* learner.graph=false"):
        hucc.train(tiny(max_steps=800, deterministic=True), tmp_path)


def test_rounding_that_adam_amplifies_is_no_mismatch(tmp_path, monkeypatch):
    """A bias before a batch norm has a gradient of zero, but for rounding."""

    def prepare(setup):
        head = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))
        setup.learner.network = head
        setup.learner.optimizer = torch.optim.Adam(head.parameters(), fused=True)

    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 0)
    trained(tmp_path, prepare=prepare)
    assert how(tmp_path).startswith("captured")
    assert "torch" not in how(tmp_path)


def test_a_saturated_tanh_is_no_mismatch():
    """Of its derivative, 1 - y * y, only a digit or two are left."""
    x = torch.linspace(6, 8, 64)

    def gradient():
        inputs = x.clone().requires_grad_()
        return {"gradient": torch.autograd.grad(1e6 * inputs.tanh().sum(), inputs)[0]}

    record = Record(record_call(gradient, [], declares_all=True), lambda: [x])
    of_torch = gradient()["gradient"]
    assert (record.outputs["gradient"] - of_torch).norm() > 2e-3 * of_torch.norm()
    assert record.rehearse(lambda: record_call(gradient, [], declares_all=True)) is None


def test_a_record_that_disagrees_with_torch_is_not_used(tmp_path, monkeypatch):
    from hucc.capture import lowerings

    find = lowerings._find
    monkeypatch.setattr(
        lowerings, "_find", lambda n, o: (lambda *_: 7.0) if n == "mean" else find(n, o)
    )
    trained(tmp_path / "wrong")
    trained(tmp_path / "torch", learner={"graph": False})
    assert (
        how(tmp_path / "wrong") == "runs in torch, because the record and torch disagreed on loss."
    )
    assert same_weights(tmp_path / "wrong", tmp_path / "torch")
