import copy

import own_classes
import pytest
import torch
from helpers import same_weights, tiny
from small_agents import filled
from torch.torch_version import TorchVersion

import hucc
from hucc.checkpoints.store import read_checkpoint
from hucc.config import parse_config
from hucc.hydra_ext.sweep_rules import RunRules
from hucc.training.learner_state import LearnerState
from hucc.training.updates.updater import Updater
from hucc_launch.folders.checkpoints import newest_checkpoint


@pytest.mark.parametrize(
    ("overrides", "reference"),
    [
        (
            "optim=adamw optim.weight_decay=0.3",
            lambda p: torch.optim.AdamW(p, 0.1, weight_decay=0.3),
        ),
        ("optim.kind=adamw", lambda p: torch.optim.AdamW(p, 0.1)),
        ("optim.kind=torch.optim:AdamW", lambda p: torch.optim.AdamW(p, 0.1)),
        ("optim.kind=NAdam optim.betas=[0.5,0.6]", lambda p: torch.optim.NAdam(p, 0.1, (0.5, 0.6))),
        (
            "optim.nesterov=true optim.kind=SGD +optim.momentum=0.8",
            lambda p: torch.optim.SGD(p, 0.1, 0.8, nesterov=True),
        ),
        ("optim.kind=Muon", lambda p: torch.optim.Muon(p, 0.1)),
        (
            "optim.kind=own_classes:Signs optim.momentum=0.9",
            lambda p: own_classes.Signs(p, 0.1, 0.9),
        ),
    ],
)
def test_clipped_steps_are_those_of_the_class(overrides, reference):
    if "Muon" in overrides and not hasattr(torch.optim, "Muon"):
        pytest.skip("needs torch 2.9")
    config = hucc.compose(*overrides.split(), "optim.lr=0.1", "optim.max_grad_norm=2")
    assert parse_config(config.to_dict()) == config == copy.deepcopy(config)
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(4, 3))
    theirs = copy.deepcopy(ours)
    optimizers = config.optim.build([ours]), reference([theirs])
    for gradient in torch.randn(5, 4, 3):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        torch.nn.utils.clip_grad_norm_([theirs], 2)
        for each in optimizers:
            each.step()
    torch.testing.assert_close(ours, theirs)


def test_adamw_works_with_a_torch_whose_adam_cannot_decouple(monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.4.1"))
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = hucc.compose("optim=adamw", "optim.lr=0.5").optim.build([weight])
    weight.grad = torch.zeros(1)
    optimizer.step()
    assert (type(optimizer), weight.item()) == (torch.optim.AdamW, pytest.approx(1 - 0.5 * 0.01))


def test_another_kind_keeps_the_rate_the_schedule_and_the_clipping():
    ppo = hucc.compose("agent=ppo").optim.to_dict()
    named = hucc.compose("agent=ppo", "optim.kind=RAdam").optim.to_dict()
    own = {key: ppo[key] for key in ppo.keys() - {"betas", "eps", "weight_decay"}}
    assert named == own | {"kind": "RAdam"}
    one = hucc.compose("agent=td3", "env=pendulum", "optim.q.kind=Adamax", "optim.q.lr=0.5")
    with hucc.setup_training(one.with_changes({"replay": {"capacity": 2000}})) as setup:
        found = {name: (type(x).__name__, x.defaults["lr"]) for name, x in setup.optimizers.items()}
    assert found == {"pi": ("Adam", 3e-4), "q": ("Adamax", 0.5)}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "optim.kind=NAdam optim.beta=0.9",
            "optim.beta: is not an argument of NAdam. Did you mean",
        ),
        ("optim.kind=Adagrad optim.betas=[0.9,0.9]", "optim.betas: is not an argument of Adagrad"),
        ("optim.q.kind=SGD optim.q.nesterov=3", "optim.q.nesterov: should be a valid boolean"),
        ("optim.kind=NAdam optim.lr=fast", "optim.lr: should be a number"),
        ("optim.q.kind=NAdam optim.q.lr=1 optim.q.eps=-1", "cannot build NAdam: .*epsilon"),
        ("optim.kind=radam", "Did you mean RAdam"),
        ("optim=NAdam", "named with optim.kind="),
        ("optim.kind=own_classes:Net", "subclass of torch.optim.Optimizer"),
        ("optim.kind=LBFGS", "needs a closure"),
        ("optim.kind=SparseAdam", "needs sparse gradients"),
        ("optim.kind=Muon", "only matrices|there is no"),
        ("agent=ppo optim.kind=Rprop", "cannot follow a schedule"),
    ],
)
def test_a_sweep_is_refused_before_it_starts(overrides, message):
    with pytest.raises(hucc.ConfigError, match=message):
        RunRules().validate(hucc.compose(*overrides.split()).to_dict())


@pytest.mark.parametrize(
    ("optim", "refusal"),
    [
        ({"kind": "adamw", "weight_decay": 2, "eps": 1e-3, "lr_ramp": 6}, None),
        ({"kind": "Adamax", "eps": 1e-3, "lr_ramp": 6, "max_grad_norm": 0.1}, None),
        ({"kind": "SGD", "lr": 0.1, "momentum": 0.5, "nesterov": True, "lr_drops": [7]}, None),
        ({"kind": "own_classes:Declared"}, None),
        ({"kind": "own_classes:Declared", "lr_ramp": 6}, "its Declared has a schedule"),
        ({"kind": "own_classes:Signs"}, "Signs is not declared capturable"),
        ({"kind": "own_classes:Counting"}, "something keeps changing"),
    ],
)
def test_an_update_is_captured_or_says_why_not(optim, refusal):
    weights = []
    for graph in ("auto", False):
        with filled({}, learner={"graph": graph}, optim=optim) as (setup, batch):
            updater = Updater(setup)
            for number in range(10):
                updater.update(batch, number)
            weights.append(setup.model.state_dict())
            if graph and refusal:
                assert refusal in updater.refusal
            elif graph:
                assert updater.captured_updates >= 6, updater.refusal
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", ["adamw", "NAdam", "own_classes:Signs"])
def test_a_run_resumes_bit_for_bit(tmp_path, kind):
    config = tiny(optim={"kind": kind, "lr": 0.01, "lr_drops": [9]}, deterministic=True)
    for name, budgets in {"whole": [512], "parts": [384, 512]}.items():
        for steps in budgets:
            hucc.train(config.with_changes({"max_steps": steps}), tmp_path / name)
    assert same_weights(tmp_path / "whole", tmp_path / "parts")


def test_a_fork_keeps_the_state_and_takes_its_own_arguments(tmp_path):
    config = tiny(optim={"kind": "NAdam", "lr": 0.01}, max_steps=300)
    hucc.train(config, tmp_path)
    state = read_checkpoint(newest_checkpoint(tmp_path))
    forked = config.with_changes({"optim": {"lr": 0.03, "betas": [0.5, 0.6]}})
    assert not forked.conflicts_with(config, is_fork=True)
    with hucc.setup_training(forked) as fork:
        held = LearnerState(fork)
        fork.load_state_dict(state)
        held.load_state_dict(state, is_fork=True)
        own = fork.optimizers["q"].state_dict()
    (group,) = own["param_groups"]
    assert (group["lr"], group["betas"]) == (pytest.approx(0.03), (0.5, 0.6))
    assert own["state"]
    torch.testing.assert_close(own["state"], state["optimizers"]["q"]["state"])
