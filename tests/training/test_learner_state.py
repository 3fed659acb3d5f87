"""What a learner holds survives a resume, and what it never trains fails the run."""

import collections
import copy
import dataclasses
import enum
import itertools
import logging
import math
import random

import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from helpers import record, same_weights, tiny
from torch import nn

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.checkpoints.store import read_checkpoint
from hucc.core.errors import UnsteppedError
from hucc.models.config import MlpConfig
from hucc.training import unstepped
from hucc.training.learner_state import LearnerState
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.folders.run_folder import RunFolder


def config(learner, **changes):
    agent = {"kind": "dqn", "epsilon": 0.5, "learner": f"{__name__}:{learner.__name__}"}
    return tiny(deterministic=True, max_steps=600, agent=agent).with_changes(changes)


@dataclasses.dataclass
class Statistics:
    count: int
    mean: torch.Tensor


@dataclasses.dataclass(slots=True)
class Slotted:
    total: float = 0.0


class Phase(enum.Enum):
    EARLY, LATE = 1, 2


Pair = collections.namedtuple("Pair", "low high")


class Tracker(nn.Module):
    """Its state dict is empty."""

    def __init__(self):
        super().__init__()
        self.calls, self.mean = 0, torch.zeros(())
        self.register_buffer("total", torch.zeros(()), persistent=False)

    def forward(self, x):
        self.calls, self.mean = self.calls + 1, self.mean.lerp(x, 0.1)
        return self.calls / 7 + self.mean + self.total.add_(x)


class Hoarder(DqnLearner):
    """Everything that it holds changes in each update, and enters its loss."""

    steps, setting = 0, 1.0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.networks = {"pair": [nn.Linear(1, 1), nn.Linear(1, 1)]}
        self.log_weight = torch.zeros((), requires_grad=True)
        own = [*self.networks["pair"][1].parameters(), self.log_weight]
        self.optimizer = torch.optim.Adam(own, 0.01)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 5, 0.9)
        self.low = self.high = torch.zeros(2)  # one tensor at first, and two later
        self.lazy, self.recent = None, collections.deque(maxlen=3)
        self.traces = {each: torch.zeros_like(each) for each in self.online.parameters()}
        self.statistics, self.moments = Statistics(0, torch.zeros(())), RunningMeanStd()
        self.generators = torch.Generator().manual_seed(1), np.random.default_rng(1)
        self.coin, self.log = random.Random(1), logging.getLogger("hoarder")
        self.slotted, self.phase, self.tracker = Slotted(), Phase.EARLY, Tracker()
        self.pairs, self.visits = [], collections.defaultdict(collections.Counter)
        self.summed = torch.zeros((), requires_grad=True)  # its gradient lasts for four updates
        self.slow = torch.optim.SGD([self.summed], 0.01)
        self.every(4, lambda: (self.slow.step(), self.slow.zero_grad()))
        self.every(3, lambda: self.online.layers[0].requires_grad_(False))
        self.powers = self.setting ** torch.arange(3)

    def td_loss(self, q, target):
        mean = q.detach().mean()
        self.optimizer.zero_grad()
        (self.networks["pair"][1](mean[None]) + self.log_weight).square().sum().backward()
        self.optimizer.step()
        self.scheduler.step()
        self.steps += 1
        self.low, self.high = self.low.minimum(-mean), self.high.maximum(mean)
        self.lazy = mean if self.lazy is None else 0.9 * self.lazy + 0.1 * mean
        self.recent.append(mean.item())
        for parameter, trace in self.traces.items():
            trace.lerp_(parameter.detach(), 0.1)
        self.statistics.count += 1
        self.statistics.mean.lerp_(mean, 1 / self.statistics.count)
        self.moments.update(q.detach().numpy())
        self.slotted.total += mean.item()
        self.phase = Phase.LATE if self.steps == 2 else self.phase
        self.pairs.append(Pair(self.steps, mean))
        self.visits[b"key"][self.steps % 5] += 1
        (self.summed - mean).square().backward()
        parts = [
            self.slotted.total + (self.phase is Phase.LATE) + self.pairs[0].high,
            self.tracker(mean) + self.summed + self.visits[b"key"][0],
            self.log_weight,
            self.steps / 50,
            self.low.sum() + 2 * self.high.sum() + self.lazy + sum(self.recent),
            sum(each.mean() for each in self.traces.values()),
            self.statistics.mean + float(self.moments.var),
            torch.rand((), generator=self.generators[0]) + self.generators[1].random(),
            self.coin.random(),
        ]
        return super().td_loss(q, target) * (1.5 + sum(parts).detach().sin()) * self.setting


def test_a_resumed_learner_ends_as_an_uninterrupted_one_without_a_state_dict(tmp_path):
    hucc.train(config(Hoarder), tmp_path / "whole")
    for steps in (300, 400, 600):
        hucc.train(config(Hoarder, max_steps=steps), tmp_path / "split")
    assert same_weights(tmp_path / "whole", tmp_path / "split")


def test_a_built_in_learner_saves_nothing_twice(tmp_path):
    hucc.train(tiny(max_steps=400, env={"kind": "pendulum"}, agent={"kind": "sac"}), tmp_path)
    assert read_checkpoint(newest_checkpoint(tmp_path), "attributes")["attributes"] == []


def test_a_fork_keeps_its_own_settings_and_takes_what_was_learnt(tmp_path):
    def with_setting(value):
        return config(Hoarder, agent={"learner_args": {"setting": value}})

    with hucc.setup_training(with_setting(2.0)) as parent:
        state = LearnerState(parent)
        hucc.train(parent, tmp_path)
        saved = state.state_dict({})
    with hucc.setup_training(with_setting(3.0)) as fork:
        LearnerState(fork).load_state_dict(saved, is_fork=True)
    assert fork.learner.setting == 3.0
    assert fork.learner.powers.tolist() == [1, 3, 9]
    assert fork.learner.steps == parent.learner.steps > 0


class Decaying(DqnLearner):
    """Notes the rates of the model's optimiser and of its own, which it saves by hand."""

    rate, decay, used = 1.0, 0.5, None

    def __init__(self, *arguments):
        super().__init__(*arguments)
        schedulers = torch.optim.lr_scheduler
        (self.main,) = self.optimizers.values()
        self.own = torch.optim.SGD([torch.zeros(1, requires_grad=True)], self.rate)
        self.steps = schedulers.StepLR(self.main, 10, self.decay)
        self.cosine = schedulers.SequentialLR(
            self.own,
            [
                schedulers.ConstantLR(self.own, 1.0),
                schedulers.CosineAnnealingWarmRestarts(self.own, 500),
            ],
            [2],
        )

    def update(self, data, weights):
        main, own = self.main.param_groups[0], self.own.param_groups[0]
        Decaying.used.append((self.steps.last_epoch, main["lr"], own["lr"], main["eps"]))
        result = super().update(data, weights)
        for each in (self.own, self.steps, self.cosine):
            each.step()
        return result

    def state_dict(self):
        return super().state_dict() | {"own": self.own.state_dict()}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.own.load_state_dict(state["own"])


def test_a_fork_trains_with_its_own_rates_and_keeps_the_decay_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr(Decaying, "used", [])
    hucc.train(config(Decaying, max_steps=400, optim={"lr": 0.01}), tmp_path)
    forked_at = len(Decaying.used)
    with RunFolder(tmp_path).editing() as fork:
        fork.search = Proposal("pbt", "", Stage.POPULATION, 0, (), (), parent="parent")
    own = {
        "optim": {"lr": 0.03, "eps": 1e-3},
        "agent": {"learner_args": {"rate": 2.0, "decay": 0.9}},
    }
    for steps in (800, 1200):  # the second start is an ordinary resume
        hucc.train(config(Decaying, max_steps=steps, **own), tmp_path)
    assert 10 < forked_at < len(Decaying.used) - 20
    for count, *used in Decaying.used[forked_at:]:
        main = 0.03 * 0.5 ** (forked_at // 10) * 0.9 ** (count // 10 - forked_at // 10)
        cosine = 1 + math.cos(math.pi * ((count - 2) % 500) / 500)
        assert used == pytest.approx([main, cosine, 1e-3], rel=1e-9, abs=0)


class Late(DqnLearner):
    def update(self, data, weights):
        if not hasattr(self, "extra"):
            self.extra = nn.Linear(1, 1)
        self.extra(torch.ones(1))
        return super().update(data, weights)


def test_a_network_that_a_new_learner_lacks_is_named_and_not_dropped(tmp_path):
    hucc.train(config(Late, max_steps=300), tmp_path)
    with pytest.raises(hucc.HuccError, match=r"Late.extra cannot be restored.* __init__"):
        hucc.train(config(Late), tmp_path)


class Counting(DqnLearner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.counter = itertools.count(1)

    def td_loss(self, q, target):
        return super().td_loss(q, target) / next(self.counter)


def test_an_iterator_does_not_start_again_unnoticed(tmp_path):
    hucc.train(config(Counting, max_steps=300), tmp_path)
    with pytest.raises(hucc.HuccError, match=r"Counting.counter cannot be restored.* state_dict"):
        hucc.train(config(Counting), tmp_path)


class Scratch(DqnLearner):
    """Each update makes anew what it holds, a tensor that gets a gradient among it."""

    def update(self, data, weights):
        self.old, self.statistics = copy.deepcopy(self.online), Statistics(1, weights.mean())
        self.inputs = self.agent.layout.at(data, 0).clone().requires_grad_()
        self.old.requires_grad_(False)(self.inputs).sum().backward()
        return super().update(data, weights * self.inputs.grad.norm())


def test_what_each_update_makes_anew_hinders_no_run_and_no_resume(tmp_path):
    hucc.train(config(Scratch), tmp_path / "whole")
    for steps in (300, 600):
        hucc.train(config(Scratch, max_steps=steps), tmp_path / "split")
    assert same_weights(tmp_path / "whole", tmp_path / "split")


class Anchored(DqnLearner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.first_norm = self.online.layers[0].weight.norm().item()

    def td_loss(self, q, target):
        return super().td_loss(q, target * self.first_norm)


def test_a_number_that_follows_from_the_weights_of_init_from_survives_a_resume(tmp_path):
    hucc.train(config(Anchored, seed=1, max_steps=300), tmp_path / "first")
    second = config(Anchored, init_from=str(tmp_path / "first"))
    hucc.train(second, tmp_path / "whole")
    for steps in (300, 600):
        hucc.train(second.with_changes({"max_steps": steps}), tmp_path / "split")
    assert same_weights(tmp_path / "whole", tmp_path / "split")


class Offset(DqnLearner):
    """Its loss uses a network of its own, which `training` deals with."""

    capturable, training = True, "never"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.offset, self.count = nn.Linear(1, 1), torch.zeros(())
        self.optimizer = torch.optim.SGD(self.offset.parameters(), lr=0)
        self.offset.requires_grad_(self.training != "frozen")
        self.unused = copy.deepcopy(self.online)
        if self.training == "rarely":
            self.every(15, self.optimizer.step)

    def td_loss(self, q, target):
        return super().td_loss(q + self.offset(q[:, None])[:, 0], target)

    def update(self, data, weights):
        result = super().update(data, weights)
        if self.training == "by hand":
            for each in self.offset.parameters():
                each.data -= 1e-3 * each.grad
        self.offset.zero_grad()
        return result


@pytest.mark.parametrize("training", ["frozen", "rarely", "by hand"])
def test_a_module_that_is_frozen_or_is_trained_in_any_way_passes(tmp_path, training):
    for steps in (600, 630):  # the second attempt makes too few updates for a rare step
        agent = {"learner_args": {"training": training}}
        hucc.train(config(Offset, max_steps=steps, agent=agent), tmp_path)
    assert record(tmp_path)["state"] == "done"


@pytest.mark.parametrize("max_steps", [400, 10**9])
def test_a_module_that_gets_gradients_and_is_never_stepped_fails_the_run(
    tmp_path, monkeypatch, max_steps
):
    monkeypatch.setattr(unstepped, "_PATIENCE", 40)
    with pytest.raises(UnsteppedError, match=r"learner.offset.weight, learner.offset.bias in"):
        hucc.train(config(Offset, max_steps=max_steps), tmp_path)
    assert record(tmp_path)["state"] == "failed"
    assert newest_checkpoint(tmp_path)


def test_such_a_run_does_not_become_done_when_it_is_started_again(tmp_path):
    for _ in range(2):  # the second attempt has no update left to make
        with pytest.raises(UnsteppedError):
            hucc.train(config(Offset, max_steps=400), tmp_path)


def test_a_new_layer_that_no_optimiser_holds_fails_the_run(tmp_path):
    class Replacer(hucc.Callback):
        def on_start(self, run):
            layers = run.setup.model["q"].layers
            layers[-1] = nn.Linear(layers[-1].in_features, layers[-1].out_features)

    with pytest.raises(UnsteppedError, match=r"model.q.layers.2.weight"):
        hucc.train(tiny(max_steps=400), tmp_path, callbacks=[Replacer()])


def test_init_from_brings_the_learners_own_networks(tmp_path):
    trained = config(Offset, max_steps=400, agent={"learner_args": {"training": "by hand"}})
    with hucc.setup_training(trained) as first:
        hucc.train(first, tmp_path)
    with hucc.setup_training(trained.with_changes({"init_from": str(tmp_path)})) as second:
        assert torch.equal(second.learner.offset.bias, first.learner.offset.bias)
        assert torch.equal(second.learner.target.layers[0].bias, first.model["q"].layers[0].bias)


class Halved(nn.Linear):
    def forward(self, x):
        return super().forward(x) / 2


def halve(model):
    model["q"].layers[0].__class__ = Halved


class Shifted(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.shift, self.scale = torch.zeros(sizes[1]), 1.0
        self.register_buffer("noise", torch.randn(sizes[1]), persistent=False)

    def forward(self, x):
        self.output = (super().forward(x) * self.scale).detach()  # of another shape for actors
        return super().forward(x) * self.scale + self.shift + self.noise


class WithShift(MlpConfig):
    def build(self, spaces):
        network = super().build(spaces)
        network.layers[-1] = Shifted(*network.widths[-2:])
        return network


class Shifting(DqnLearner):
    """It makes the second action the best, through a tensor that no state dict holds."""

    capturable, name = True, "shift"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.step, self.share = torch.tensor([0, 10.0]), torch.zeros(())

    def update(self, data, weights):
        getattr(self.online.layers[-1], self.name).add_(self.step)
        self.share.copy_(data["action"].float().mean())
        return hucc.Update({})


def shifting(name, **changes):
    agent = {"epsilon": 0.0, "learner_args": {"name": name}}
    model = {"kind": f"{__name__}:WithShift", "hidden": [8], "activation": "tanh"}
    model, replay = model | {"layer_norm": False}, {"capacity": 250}
    return config(Shifting, agent=agent, model=model, replay=replay).with_changes(changes)


@pytest.mark.parametrize("name", ["shift", "noise"])
def test_a_modules_plain_tensors_go_wherever_its_weights_go(tmp_path, name):
    class FavourFirst(hucc.Callback):
        def on_start(self, run):
            run.setup.model["q"].layers[-1].bias.data[:] = torch.tensor([5.0, 0])

    with hucc.setup_training(shifting(name, max_steps=1000)) as setup:
        hucc.train(setup, tmp_path, callbacks=[FavourFirst()])
    assert setup.learner.share == 1
    with hucc.setup_training(shifting(name, max_steps=1000)) as resumed:
        hucc.train(resumed, tmp_path)
    with hucc.setup_training(shifting(name, seed=1, init_from=str(tmp_path))) as heir:
        copies = resumed, heir, hucc.load_policy(tmp_path)
    observation = torch.ones(1, 4)
    for each in copies:
        assert torch.equal(each.model["q"](observation), setup.model["q"](observation))


class HalvingLater(hucc.Callback):
    def on_evaluation(self, run, scores):
        halve(run.setup.model)


class HalvingAtOnce(hucc.Callback):
    def on_start(self, run):
        halve(run.setup.model)


def test_weights_are_not_loaded_into_layers_that_compute_something_else(tmp_path):
    hucc.train(tiny(max_steps=300), tmp_path, callbacks=[HalvingLater()])
    edit = "model.q.layers.0 was edited .* a Halved in the checkpoint, and a Linear here"
    with pytest.raises(hucc.HuccError, match=f"{edit}.* ModelConfig"):
        hucc.load_policy(tmp_path)
    with pytest.raises(hucc.HuccError, match=f"{edit}.* on_start"):
        hucc.train(tiny(max_steps=400), tmp_path)
    assert hucc.train(tiny(max_steps=400), tmp_path, callbacks=[HalvingAtOnce()])["step"] >= 400
