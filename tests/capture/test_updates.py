"""A captured update learns what torch would, or else torch makes it and the log says why."""

import itertools
import logging
import random
import re
import time

import numpy as np
import pytest
import torch
from helpers import same_weights, tiny
from small_agents import AGENTS, assert_captured_updates_agree, filled

import hucc
from hucc.agents.efficientzero.search import search
from hucc.agents.efficientzero.simulation import CapturedSimulator
from hucc.core.errors import DivergedError
from hucc.training.prefetcher import Prefetcher
from hucc.training.updates import updater
from hucc_launch.folders.metrics import read_metrics

SAC = AGENTS["sac"]


def how(folder):
    """What the log says of the update."""
    return " | ".join(re.findall(r"update {4}(.*)", (folder / "train.log").read_text()))


@pytest.mark.parametrize("agent", [name for name in AGENTS if name not in ("cnn", "resnet")])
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
    prioritized = config.with_changes({"replay": {"alpha": 0.6, "samples_per_insert": 8}})
    runs = {"record": config, "torch": config.with_changes({"learner": {"graph": False}})}
    for name, each in (*runs.items(), ("bursts", prioritized)):
        hucc.train(each, tmp_path / name)
    monkeypatch.setattr(updater.Updater, "burst", lambda *_: None)
    monkeypatch.setattr(updater, "_FIRST_INTERVAL", 3)  # nor do checks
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


class Plain(hucc.Learner):
    """Fits the rewards. Subclasses scale its loss."""

    def __init__(self, setup):
        self.network, self.optimizer = setup.model["q"], setup.optimizers["q"]
        self.count, self.seen, self.array = 0, [], np.zeros(1)

    def scale(self, loss):
        return 1.0

    def update(self, data, weights):
        loss = (self.network(data["obs"][0])[:, 0] - data["reward"]).square().mean()
        self.optimizer.zero_grad()
        (loss * self.scale(loss)).backward()
        self.optimizer.step()
        return hucc.Update({"loss": loss})


def trained(folder, scale=Plain.scale, prepare=lambda setup: None, **changes):
    """Trains with this `scale`, and returns the setup."""
    with hucc.setup_training(tiny(max_steps=800, deterministic=True, **changes)) as setup:
        setup.learner = type("Scaled", (Plain,), {"scale": scale})(setup)
        prepare(setup)
        hucc.train(setup, folder)
    return setup


CALLS, COUNTER, GENERATOR = 0, itertools.count(), np.random.default_rng(0)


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


def counts_in_an_array(self, loss):
    self.array += 1
    return 1.0


def counts_on_a_tensor(self, loss):
    bias = self.network.layers[0].bias
    bias.age = getattr(bias, "age", 0) + 1
    return 1.0


def imports_numpys_generator(self, loss):
    import numpy

    return numpy.random.rand()


def counting_in_a_closure(calls=0):
    def scale(self, loss):
        nonlocal calls
        calls += 1
        return 1.0

    return scale


@pytest.mark.parametrize(
    ("scale", "reason"),
    [
        (counts, r"it changes learner\.count in Python"),
        (counts_in_a_global, r"it changes test_updates\.CALLS in Python"),
        (counts_in_the_class, "it changes learner"),
        (counts_in_an_array, r"it changes learner\.array"),
        (counts_on_a_tensor, r"it changes model\.q\.layers\.0\.bias\.age"),
        (imports_numpys_generator, "draws NumPy's random numbers"),
        (counting_in_a_closure(), "it changes learner.scale: calls"),
        (lambda self, loss: self.seen.append(loss.detach()) or 1, r"it changes learner\.seen"),
        (lambda self, loss: 1 + next(COUNTER) // 20, "COUNTER has a state that cannot be watched"),
        (lambda self, loss: GENERATOR.random(), "random"),
        (lambda self, loss: np.random.rand(), r"test_updates.py:\d+ draws NumPy's random numbers"),
        (lambda self, loss: random.random(), "calls Random.random"),
        (lambda self, loss: 1 + time.time() * 0, "calls time"),
        (lambda self, loss: print(end="") or 1, "calls print"),
        (lambda self, loss: 1 if loss < 0.5 else 2, r"test_updates.py:\d+ reads a tensor's value"),
        (lambda self, loss: loss.detach().numpy().item(), r"reads a tensor with numpy\(\)"),
        (lambda self, loss: loss.tolist(), r"reads a tensor with tolist\(\)"),
        (lambda self, loss: loss.detach().lgamma(), r"no operation lgamma, which .*updates.py:\d+"),
    ],
)
def test_what_a_record_would_freeze_runs_in_torch(tmp_path, scale, reason):
    trained(tmp_path / "auto", scale)
    assert re.fullmatch(f"runs in torch, because .*{reason}.*", how(tmp_path / "auto"))
    with pytest.raises(hucc.ConfigError, match=f"learner.graph: .*{reason}.* learner.graph=auto"):
        trained(tmp_path / "true", scale, learner={"graph": True})


def test_such_a_learner_gets_every_update_once_and_learns_what_it_did(tmp_path):
    setup = trained(tmp_path / "auto", counts)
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


class ReadsItsRate(Plain):
    def scale(self, loss):
        return 1000 * self.optimizer.param_groups[0]["lr"]


class HasAnotherOptimiser(Plain):
    def __init__(self, setup):
        super().__init__(setup)
        self.other = torch.optim.Adam(self.network.parameters(), 1e-3, eps=1e-3, fused=True)

    def update(self, data, weights):
        update = super().update(data, weights)
        self.other.step()
        return update


class DifferentiatesItsBatch(Plain):
    def update(self, data, weights):
        data["obs"].requires_grad_()
        super().update(data, weights)
        return super().update(data | {"obs": data["obs"] + data["obs"].grad}, weights)


class PreparesATuple(Plain):
    def prepare(self, data, ages):
        return tuple(data.items())

    def update(self, data, weights):
        return super().update(dict(data), weights)


class GivesArrays(Plain):
    def update(self, data, weights):
        return super().update(data, weights)._replace(priorities=np.ones(len(weights)))


@pytest.mark.parametrize(
    ("learner", "logged"),
    [
        (ReadsItsRate, "ReadsItsRate.scale may read a learning rate that has a schedule"),
        (HasAnotherOptimiser, "captured"),
        (DifferentiatesItsBatch, "captured"),
        (PreparesATuple, "its batch is not a plain dict of tensors"),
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
    assert re.search("runs in torch, because .*(hook|replaced)", how(tmp_path))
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


def test_a_change_that_cannot_be_watched_is_found_by_a_later_check(tmp_path, monkeypatch, caplog):
    class Hidden:
        is_outside_capture = True
        factor = 1.0

    def prepare(setup):
        setup.learner.hidden = Hidden()
        setup.evaluate = lambda *_: setattr(Hidden, "factor", 2.0) or {"eval/return": 0}

    monkeypatch.setattr(updater, "_FIRST_INTERVAL", 20)
    trained(tmp_path, lambda self, _: self.hidden.factor, prepare, eval={"interval": 400})
    (warning,) = (each.message for each in caplog.records if each.levelno == logging.WARNING)
    assert re.search(r"test_updates.py:\d+ no longer does what was recorded. Up to 20 ", warning)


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


def test_a_deterministic_run_that_left_the_record_stays_in_torch_when_it_resumes(tmp_path):
    trained(tmp_path, counts)
    with hucc.setup_training(tiny(max_steps=1000, deterministic=True)) as setup:
        setup.learner = Plain(setup)
        hucc.train(setup, tmp_path)
    assert how(tmp_path).count("it changes learner.count") == 2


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
    assert simulator.step.refusal is None
