"""Random variants of three learners, declared or not, equal plain torch or fail loudly.

Each edit is a mixin that changes the learning, and adds to `tally` what shows that it has run.
"""

import random
import re
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.agents.ppo import PpoLearner
from hucc.agents.sac import SacLearner
from hucc.core.errors import RecordError
from hucc.models.mlp import Mlp

SETTINGS = types.SimpleNamespace(weight=1.0)
COMMON = {
    "device": "cpu",
    "deterministic": True,
    "max_steps": 260,
    "actors": {"envs_per_thread": 4},
    "eval": {"interval": 90, "episodes": 1},
    # A large epsilon keeps Adam from amplifying rounding.
    "optim": {"lr": 1e-3, "eps": 1e-3, "lr_drops": [45], "lr_drop_factor": 0.25},
}
OFF_POLICY = {
    "model": {"hidden": [16, 16], "activation": "tanh"},
    "replay": {"warmup": 40, "batch_size": 16, "samples_per_insert": 6, "capacity": 500},
}
# Each learner, the loss that edits scale, and its settings.
LEARNERS = {
    "dqn": (DqnLearner, "td_loss", OFF_POLICY | {"agent": {"target_interval": 7}}),
    "sac": (
        SacLearner,
        "critic_loss",
        OFF_POLICY | {"env": {"kind": "pendulum", "max_episode_steps": 20}, "agent": {}},
    ),
    "ppo": (PpoLearner, "value_loss", {"agent": {"steps": 10, "minibatches": 4, "epochs": 3}}),
}


def first_mlp(learner):
    return next(each for each in learner.model.modules() if isinstance(each, Mlp))


def first_optimizer(learner):
    return next(iter(learner.optimizers.values()))


class Edit:
    """`breaks_contract` marks an edit that its class should not declare."""

    capturable, breaks_contract = True, False

    def start(self, learner):
        pass

    def weight(self, learner):
        return 1.0

    def after_update(self, learner):
        pass

    def on_evaluation(self, learner):
        pass

    def on_rollout(self, learner):
        pass


class ResetByPythonCount(Edit):
    breaks_contract, count = True, 0

    def after_update(self, learner):
        self.count += 1
        if self.count % 25 == 0:
            learner.tally += 100
            for each in learner.model.parameters():
                each.data.mul_(0.8)


class NumpyCoin(Edit):
    breaks_contract = True

    def weight(self, learner):
        return 10.0 if np.random.random() < 0.05 else 1.0


class ReadsAValue(Edit):
    def weight(self, learner):
        return 1 + learner.tally.item() % 2


class PowersOfTwo(Edit):
    def start(self, learner):
        self.count = torch.tensor(8150.0)

    def weight(self, learner):
        return 1 + 9 * (self.count.add_(1).log2() % 1 == 0)


class OwnGenerator(Edit):
    def start(self, learner):
        self.generator = torch.Generator().manual_seed(0)

    def weight(self, learner):
        return torch.rand((), generator=self.generator) + torch.rand(())


class ClipsAfterUpdate(Edit):
    def after_update(self, learner):
        for each in learner.model.parameters():
            each.data.clamp_(-0.2, 0.2)


class GlobalSetByCallback(Edit):
    def start(self, learner):
        SETTINGS.weight = 1.0

    def weight(self, learner):
        return SETTINGS.weight

    def on_evaluation(self, learner):
        SETTINGS.weight /= 2


class NumberForEachRollout(Edit):
    rollouts = 0

    def weight(self, learner):
        return 0.9**self.rollouts

    def on_rollout(self, learner):
        self.rollouts += 1


class PeriodicShrink(Edit):
    factor = 1.0

    def start(self, learner):
        learner.every(17, lambda: self.shrink(learner))

    def shrink(self, learner):
        self.factor += 1
        for each in learner.model.parameters():
            each.data.mul_(0.9)

    def weight(self, learner):
        return self.factor


class DecoupledDecay(Edit):
    def start(self, learner):
        group = first_optimizer(learner).param_groups[0]
        group.update(weight_decay=2.0, decoupled_weight_decay=True)


class ReadsItsRate(Edit):
    def weight(self, learner):
        return 1000 * first_optimizer(learner).param_groups[0]["lr"]


class RateSetByCallback(Edit):
    def on_evaluation(self, learner):
        first_optimizer(learner).param_groups[0]["lr"] = 3e-3


class SummedGradients(Edit):
    def start(self, learner):
        self.slow = torch.ones((), requires_grad=True)
        self.optimizer = torch.optim.SGD([self.slow], 1e-4)

    def weight(self, learner):
        return self.slow

    def on_evaluation(self, learner):
        self.optimizer.step()
        self.optimizer.zero_grad()


class ReassignsWeights(Edit):
    def on_evaluation(self, learner):
        for each in learner.model.parameters():
            each.data = 0.7 * each.data


class ChangesActivation(Edit):
    def on_evaluation(self, learner):
        first_mlp(learner).activation = "gelu"


class Scaled(nn.Linear):
    def forward(self, x):
        return 0.5 * super().forward(x)


class DeclaredScaled(nn.Linear):
    capturable = True

    def forward(self, x):
        return 0.5 * super().forward(x)


class ReplacesALayer(Edit):
    kind = Scaled

    def start(self, learner):
        layers = next(
            each.layers
            for each in learner.model.modules()
            if isinstance(each, Mlp) and not each.ensemble
        )
        new = self.kind(layers[1].in_features, layers[1].out_features)
        new.weight, new.bias = layers[1].weight, layers[1].bias
        layers[1] = new


class ReplacesALayerByADeclaredOne(ReplacesALayer):
    kind = DeclaredScaled


class PatchesAForwardPass(Edit):
    def on_evaluation(self, learner):
        layer = first_mlp(learner).layers[0]
        layer.forward = lambda x: type(layer).forward(layer, x).sin()


class DrawsFromZeros(Edit):
    def start(self, learner):
        self.count = torch.zeros(())

    def weight(self, learner):
        return 1 + torch.multinomial(torch.ones(2) * (self.count.add_(1) < 50), 1)[0]


EDITS = [*Edit.__subclasses__(), ReplacesALayerByADeclaredOne]


def variant(agent, edits, is_declared):
    base, loss, _ = LEARNERS[agent]

    class Variant(base):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.tally, self.edits = torch.zeros(()), [each() for each in edits]
            for edit in self.edits:
                edit.start(self)

        def update(self, data, weights):
            result = super().update(data, weights)
            for edit in self.edits:
                edit.after_update(self)
            return result

    def scaled_loss(self, *arguments):
        losses = getattr(base, loss)(self, *arguments)
        for edit in self.edits:
            weight = edit.weight(self)
            self.tally += torch.as_tensor(weight).detach()
            losses = weight * losses
        return losses

    def rollout_targets(self, rollout):
        for edit in self.edits:
            edit.on_rollout(self)
        return base.rollout_targets(self, rollout)

    setattr(Variant, loss, scaled_loss)
    if agent == "ppo" and NumberForEachRollout in edits:
        Variant.rollout_targets = rollout_targets
    if is_declared:
        Variant.capturable = True
    return Variant


class Editor(hucc.Callback):
    def on_evaluation(self, run, scores):
        for edit in run.setup.learner.edits:
            edit.on_evaluation(run.setup.learner)


def outcome(folder, agent, seed, plain):
    """The tally and all networks at the end, or the error."""
    settings = COMMON | LEARNERS[agent][2] | {"seed": seed}
    settings["agent"] = settings["agent"] | {"kind": agent, "learner": f"{__name__}:Variant"}
    if plain:
        settings |= {"learner": {"graph": False, "compiled": False}}
    with hucc.setup_training(settings) as setup:
        try:
            hucc.train(setup, folder, callbacks=[Editor()])
        except (RuntimeError, ValueError, hucc.HuccError) as error:
            return error
        targets = setup.learner.state_dict().get("target", {})
        return {"tally": setup.learner.tally, "model": setup.model.state_dict(), "targets": targets}


@pytest.mark.parametrize("seed", range(2 * len(EDITS)))
@pytest.mark.parametrize("agent", LEARNERS)
@pytest.mark.slow
def test_a_variant_equals_plain_torch_or_fails_loudly(tmp_path, monkeypatch, agent, seed):
    """Every edit comes first in two variants, one of them declared, with up to two others."""
    rng, is_declared = random.Random(f"{agent} {seed}"), bool(seed % 2)
    others = [each for each in EDITS if each is not DrawsFromZeros]
    edits = list(dict.fromkeys([EDITS[seed // 2], *rng.sample(others, rng.randrange(3))]))
    cls = variant(agent, edits, is_declared)
    monkeypatch.setattr(sys.modules[__name__], "Variant", cls, raising=False)
    found = outcome(tmp_path / "default", agent, seed, plain=False)
    expected = outcome(tmp_path / "plain", agent, seed, plain=True)

    assert isinstance(expected, Exception) == (DrawsFromZeros in edits), expected
    if isinstance(expected, Exception):
        assert re.search("probabilit", str(found))
    elif isinstance(found, RecordError):
        assert is_declared
        assert any(each.breaks_contract for each in edits)
    else:
        assert not isinstance(found, Exception), found
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-5)

    # Or the comparison would be of torch with itself.
    use_torch = {ResetByPythonCount, NumpyCoin, ReadsAValue, ReadsItsRate, ReplacesALayer}
    may_be_captured = is_declared and not use_torch.intersection(edits)
    assert ("update    captured" in (tmp_path / "default/train.log").read_text()) == may_be_captured
