"""A captured update learns what torch would, or else torch makes it and the log says why."""

import re

import numpy as np
import pytest
import torch
from gymnasium.spaces import flatdim
from helpers import same_weights, tiny
from plain_learner import Plain, how, trained
from small_agents import AGENTS, assert_captured_updates_agree, filled
from torch import nn

import hucc
from hucc.agents.efficientzero.search import search
from hucc.agents.efficientzero.simulation import CapturedSimulator
from hucc.agents.ppo import PpoLearner
from hucc.core.errors import DivergedError
from hucc.training.prefetcher import Prefetcher
from hucc.training.updates import updater
from hucc_launch.folders.metrics import read_metrics

SAC = AGENTS["sac"]


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_captured_and_torch_updates_agree(agent, settings):
    assert_captured_updates_agree(settings, 100, optim={"max_grad_norm": 1})


@pytest.mark.parametrize(
    "changes",
    [
        {"optim": {"kind": "sgd", "lr": 0.01, "weight_decay": 0.01}},
        {"optim": {"kind": "rmsprop", "centered": True, "eps": 1e-3}},
        {"optim": {"weight_decay": 0.1}, "model": {"activation": "gelu", "layer_norm": True}},
        {"model": {"kind": "d2rl", "hidden": [300, 300]}, "learner": {"threads": 2}},
    ],
    ids=["sgd", "rmsprop", "gelu", "threads"],
)
def test_every_optimiser_follows_its_schedule(changes):
    schedule = {"optim": {"lr_ramp": 8, "lr_drops": [12], "lr_drop_factor": 0.1}}
    assert_captured_updates_agree(SAC | changes, 20, **schedule)


@pytest.mark.parametrize("agent", ["apex", "sac", "r2d2"])
@pytest.mark.slow
def test_whole_runs_agree_and_bursts_change_no_bit(tmp_path, settings, monkeypatch):
    changes = {
        "replay": {"beta_updates": 30, "alpha": 0},  # priorities would make rounding change batches
        "optim": {"lr": 1e-4, "eps": 1e-4, "lr_ramp": 20, "lr_drops": [25]},
    }
    config = tiny(deterministic=True, max_steps=3000, **settings).with_changes(changes)
    # This makes up to 200 updates, and the replay wraps round.
    many_updates = {"alpha": 0.6, "samples_per_insert": 8, "capacity": 500}
    prioritized = config.with_changes({"max_steps": 1000, "replay": many_updates})
    runs = {"record": config, "torch": config.with_changes({"learner": {"graph": False}})}
    for name, each in (*runs.items(), ("bursts", prioritized)):
        hucc.train(each, tmp_path / name)
    monkeypatch.setattr(updater.Updater, "burst", lambda *_: None)
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 0.01)  # nor do checks
    hucc.train(prioritized, tmp_path / "single")

    assert how(tmp_path / "record").startswith("captured")
    assert how(tmp_path / "torch") == "runs in torch, because learner.graph is false."
    weights = (hucc.load_policy(tmp_path / name).model.state_dict() for name in runs)
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
    assert same_weights(tmp_path / "bursts", tmp_path / "single")
    lines = [
        [{k: v for k, v in line.items() if k.startswith(("train", "replay"))} for line in lines]
        for lines in (read_metrics(tmp_path / name) for name in ("bursts", "single"))
    ]
    assert lines[0] == lines[1]


class ReadsItsRate(Plain):
    capturable = True

    def scale(self, loss):
        return 1000 * self.optimizer.param_groups[0]["lr"]


class HasAnotherOptimiser(Plain):
    capturable = True

    def __init__(self, setup):
        super().__init__(setup)
        self.other = torch.optim.Adam(self.network.parameters(), 1e-3, eps=1e-3, fused=True)

    def update(self, data, weights):
        update = super().update(data, weights)
        self.other.step()
        return update


class DifferentiatesItsBatch(Plain):
    capturable = True

    def update(self, data, weights):
        data["obs"].requires_grad_()
        super().update(data, weights)
        return super().update(data | {"obs": data["obs"] + data["obs"].grad}, weights)


class PreparesATuple(Plain):
    capturable = True

    def prepare(self, data, ages):
        return tuple(data.items())

    def update(self, data, weights):
        return super().update(dict(data), weights)


class PreparesAWeight(Plain):
    capturable = True

    def prepare(self, data, ages):
        self.count += 1
        return data

    def scale(self, loss):
        return 1 / (1 + self.count // 10)


class GivesArrays(Plain):
    capturable = True

    def update(self, data, weights):
        return super().update(data, weights)._replace(priorities=np.ones(len(weights)))


@pytest.mark.parametrize(
    ("learner", "logged"),
    [
        (ReadsItsRate, "it reads a learning rate that has a schedule"),
        (HasAnotherOptimiser, "captured"),
        (DifferentiatesItsBatch, "captured"),
        (PreparesATuple, "its batch is not a plain dict of tensors"),
        (PreparesAWeight, "PreparesAWeight.prepare could change it before each batch"),
        (GivesArrays, "neither tensors nor numbers"),
    ],
)
def test_an_unusual_learner_learns_what_it_does_in_torch(tmp_path, learner, logged):
    def prepare(setup):
        setup.learner = learner(setup)
        setup.prefetcher = Prefetcher(setup.learner, setup.source, setup.device)

    changes = {"optim": {"lr_drops": [10], "eps": 1e-3}, "replay": {"alpha": 0}}
    for graph in ("auto", False):
        trained(tmp_path / str(graph), prepare=prepare, learner={"graph": graph}, **changes)
    assert logged in how(tmp_path / "auto")
    torch.testing.assert_close(
        *(hucc.load_policy(each).model.state_dict() for each in tmp_path.iterdir())
    )


def replace_update(setup, note):
    update = setup.learner.update
    setup.learner.update = lambda *arguments: note() or update(*arguments)


HOOKS = {
    "layer": lambda setup, note: setup.model["q"].layers[1].register_forward_hook(note),
    "network": lambda setup, note: setup.model["q"].register_forward_pre_hook(note),
    "parameter": lambda setup, note: setup.model["q"].layers[0].bias.register_hook(note),
    "optimizer": lambda setup, note: setup.optimizers["q"].register_step_post_hook(note),
    "update": replace_update,
}


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_hook_runs_in_every_update(tmp_path, hook, is_added_later):
    calls, updates_before = [], []

    def add(setup):
        if not updates_before:
            updates_before.append(
                int(next(iter(setup.optimizers["q"].state.values()), {"step": 0})["step"])
            )
            HOOKS[hook](
                setup, lambda *_: calls.append(torch.is_grad_enabled() or hook == "parameter")
            )
        return {"eval/return": 0}

    def prepare(setup):
        setup.evaluate = lambda *_: add(setup)
        is_added_later or add(setup)

    trained(tmp_path, prepare=prepare, eval={"interval": 500})
    assert re.search("runs in torch, because .*(hook|in no class that is declared)", how(tmp_path))
    assert how(tmp_path).startswith("captured") == is_added_later
    assert sum(calls) == read_metrics(tmp_path)[-1]["train/updates"] - updates_before[0] > 10


def test_a_setting_that_an_evaluation_changes_takes_effect_at_once(tmp_path):
    seen = []

    def prepare(setup):
        def evaluate(*_):
            seen.append(setup.model["q"].layers[0].weight.clone())
            setup.optimizers["q"].param_groups[0]["lr"] = 0.0
            return {"eval/return": 0}

        setup.evaluate = evaluate

    trained(tmp_path, prepare=prepare, eval={"interval": 500})
    assert how(tmp_path).startswith("captured")
    assert "torch" not in how(tmp_path)
    assert torch.equal(*seen)


class Scaling(PpoLearner):
    capturable = True
    rollouts = 0

    def advantages(self, rollout, value, next_value):
        self.rollouts += 1
        return super().advantages(rollout, value, next_value)

    def value_loss(self, value, target):
        self.total += self.rollouts
        return super().value_loss(value, target)


@pytest.mark.parametrize("deterministic", [False, True])
def test_every_update_sees_what_its_own_rollout_has_set(tmp_path, deterministic):
    agent = {"kind": "ppo", "steps": 4, "minibatches": 2, "epochs": 2}
    config = {"agent": agent | {"learner": "test_updates:Scaling"}, "eval": {"episodes": 1}}
    with hucc.setup_training(config | {"max_steps": 192, "deterministic": deterministic}) as setup:
        setup.learner.total = torch.zeros(())
        hucc.train(setup, tmp_path)
    assert setup.learner.total == 4 * sum(range(1, 13))  # 12 rollouts of 16 steps
    assert how(tmp_path).startswith("captured")
    assert ("recording again would be slower" in how(tmp_path)) != deterministic


@pytest.mark.parametrize("deterministic", [False, True])
def test_periodic_work_runs_at_its_count_and_the_record_follows_it(tmp_path, deterministic):
    seen = []

    def prepare(setup):
        learner = setup.learner
        learner.steps, learner.total = torch.zeros(()), torch.zeros(())

        def act():
            seen.append(int(learner.steps))
            learner.count += 1

        learner.every(40, act)

    def scale(self, loss):
        self.steps += 1
        self.total += self.count
        return 1.0

    changes = {"deterministic": deterministic, "replay": {"samples_per_insert": 12}}
    learner = trained(tmp_path, scale, prepare, **changes).learner
    updates = read_metrics(tmp_path)[-1]["train/updates"]
    assert seen == list(range(40, updates, 40))
    assert learner.total == sum(update // 40 for update in range(updates)) > 0
    assert re.fullmatch("captured[^|]*", how(tmp_path))


def test_a_record_follows_a_torch_scheduler_that_is_stepped_periodically(tmp_path):
    def prepare(setup):
        scheduler = torch.optim.lr_scheduler.StepLR(setup.optimizers["q"], 1, gamma=0.1)
        setup.learner.every(20, scheduler.step)

    ours = trained(tmp_path / "auto", prepare=prepare)
    theirs = trained(tmp_path / "torch", prepare=prepare, learner={"graph": False})
    assert re.fullmatch("captured[^|]*", how(tmp_path / "auto"))
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())


def test_a_built_in_learners_periodic_work_needs_no_new_record():
    with filled(AGENTS["efficientzero"], agent={"target_interval": 2}) as (setup, batch):
        maker = updater.Updater(setup)
        for updates in range(10):
            maker.update(batch, updates)
    assert maker.captured_updates >= 6


def test_the_gradients_that_a_callback_reads_are_those_of_the_last_update(tmp_path):
    class Reader(hucc.Callback):
        def on_evaluation(self, run, scores):
            seen.append(run.setup.model["q"].layers[2].bias.grad.clone())

    found = []
    for graph in ("auto", False):
        found.append(seen := [])
        changes = {"replay": {"alpha": 0}, "optim": {"eps": 1e-3}, "eval": {"interval": 300}}
        config = tiny(max_steps=1200, deterministic=True, learner={"graph": graph}, **changes)
        hucc.train(config, tmp_path / str(graph), callbacks=[Reader()])
    torch.testing.assert_close(*found, rtol=1e-2, atol=1e-4)


def test_divergence_within_a_burst_names_its_update(tmp_path):
    def scale(self, loss):
        return torch.where(self.steps.add_(1) < 9, 1.0, torch.nan)

    with pytest.raises(DivergedError, match=r"train/loss became NaN at .* update 10\."):
        trained(
            tmp_path,
            scale,
            lambda setup: setattr(setup.learner, "steps", torch.zeros(())),
            replay={"samples_per_insert": 64},
        )


def test_a_captured_search_finds_what_torch_finds():
    with filled(AGENTS["efficientzero"], agent={"simulations": 6}) as (setup, batch):
        for number in range(5):
            setup.learn(batch, number)
        network, config = setup.policy.model["network"], setup.config.agent
        simulator = CapturedSimulator(network, 6, trees=9)
        for trees in (9, 4):
            observation = torch.randn(trees, 4)
            ours, theirs = (
                search(network, config, observation, 1, True, s) for s in (simulator, None)
            )
            torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
    assert simulator.refusal is None


class Convolving(hucc.ModelConfig):
    """Takes the board of Catch as an image."""

    def build(self, spaces):
        layers = nn.Conv2d(1, 16, 3, padding=1), nn.GroupNorm(2, 16), nn.Conv2d(16, 16, 3, 2)
        head = nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32, flatdim(spaces.action))
        return nn.Sequential(nn.Unflatten(1, (1, 10)), *layers, *head)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_run_with_convolutions_resumes_bit_for_bit(tmp_path, precision):
    settings = {"env": {"kind": "catch"}, "model": {"kind": f"{__name__}:Convolving"}}
    config = tiny(deterministic=True, learner={"precision": precision}, **settings)
    for name, steps in (("whole", 800), ("parts", 500), ("parts", 800)):
        hucc.train(config.with_changes({"max_steps": steps}), tmp_path / name)
    assert how(tmp_path / "parts").count("captured") == 2
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
