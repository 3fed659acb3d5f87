"""Recorded targets, and whole iterations on a rollout in the core."""

from collections import Counter

import pytest
import torch
from helpers import same_weights, tiny

import hucc
from hucc.agents.ppo import PpoLearner
from hucc.core.errors import RecordError
from hucc.training.experience.rollout_source import RolloutSource
from hucc.training.updates import recording, updater
from hucc.training.updates.targets import Targets
from hucc_launch.folders.metrics import read_metrics

ROLLOUTS, SIZE = 20, 4 * 16


def ppo(limit=500, **agent):
    """With a time limit of 7, about half of the rollouts have too many for the usual record."""
    return tiny(
        agent={"kind": "ppo", "steps": 16, "minibatches": 2, "epochs": 2} | agent,
        env={"kind": "pendulum", "max_episode_steps": limit},
        actors={"threads": 2, "envs_per_thread": 2},
        optim={"lr": 1e-3, "eps": 1e-3, "lr_schedule": {"values": [1, 0.1]}},
        eval={"interval": None},
        log={"interval": 3 * SIZE},
        max_steps=ROLLOUTS * SIZE,
    )


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of what a steady run should do without."""
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*arguments, **keywords):
            counts[name] += 1
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    for name in ("next_batch", "start_rollout"):
        count(RolloutSource, name)
    count(Targets, "__call__")
    count(recording, "record_update")
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 1e9)
    return counts


class Clipped(PpoLearner):
    capturable = True

    def advantages(self, rollout, value, next_value):
        return super().advantages(rollout, value, next_value).clamp(-5, 5)


class Curious(PpoLearner):
    """It changes a tensor before the built-in targets, draws noise, and reads next observations."""

    capturable = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rollouts = torch.zeros(())

    def rollout_targets(self, rollout):
        self.rollouts += 1
        bonus = torch.randn_like(rollout["reward"]) / self.rollouts
        return super().rollout_targets(rollout | {"reward": rollout["reward"] + bonus})

    def update(self, data, weights):
        return super().update(data, weights * data["obs"][1, :, 0].abs())


@pytest.mark.parametrize(
    "agent", [{}, {"learner": f"{__name__}:Clipped"}, {"recompute_advantages": True}], ids=str
)
def test_iterations_run_without_python(tmp_path, calls, agent):
    hucc.train(ppo(**agent), tmp_path)
    assert read_metrics(tmp_path)[-1]["train/updates"] == ROLLOUTS * 4
    assert max(calls.values()) < 10, calls
    assert 0 < read_metrics(tmp_path)[-2]["time/learner"] < 1


@pytest.mark.parametrize(
    "settings",
    [
        {"limit": 7},
        {"limit": 7, "learner": f"{__name__}:Curious"},
        {"limit": 30, "lstm_width": 4, "recompute_advantages": True},
    ],
    ids=["plain", "curious", "recurrent"],
)
def test_the_core_agrees_with_torch_and_changes_no_bit(tmp_path, settings, monkeypatch):
    config = ppo(**settings)
    hucc.train(config, tmp_path / "bursts")
    hucc.train(config.with_changes({"learner": {"graph": False}}), tmp_path / "torch")
    monkeypatch.setattr(updater.Updater, "burst", lambda *_: None)
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 3)  # nor do checks
    hucc.train(config.with_changes({"deterministic": True}), tmp_path / "single")

    assert "torch, because" not in (tmp_path / "bursts" / "train.log").read_text()
    assert same_weights(tmp_path / "bursts", tmp_path / "single")
    weights = (hucc.load_policy(tmp_path / name).model.state_dict() for name in ("bursts", "torch"))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


class Counts(PpoLearner):
    capturable = True
    rollouts = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tally = torch.zeros(())

    def rollout_targets(self, rollout):
        self.rollouts += 1
        return super().rollout_targets(rollout)

    def value_loss(self, value, target):
        self.tally += self.rollouts
        return super().value_loss(value, target)


def test_targets_that_change_a_python_value_run_in_torch_and_updates_follow_it(tmp_path):
    config = ppo(learner=f"{__name__}:Counts").with_changes({"max_steps": 6 * SIZE})
    with hucc.setup_training(config) as setup:
        hucc.train(setup, tmp_path)
    assert setup.learner.tally == 4 * sum(range(1, 7))
    assert "it changes learner.rollouts in Python" in (tmp_path / "train.log").read_text()


class Scaled(PpoLearner):
    capturable = True
    scale = 1.0

    def advantages(self, rollout, value, next_value):
        return super().advantages(rollout, value, next_value) * self.scale


class Mute(hucc.Callback):
    def on_evaluation(self, run, scores):
        run.setup.learner.scale = 0.0


def test_targets_follow_a_callback(tmp_path):
    config = ppo(learner=f"{__name__}:Scaled").with_changes({"eval": {"interval": 9 * SIZE}})
    hucc.train(config, tmp_path, callbacks=[Mute()])
    losses = {row["step"]: row.get("train/policy_loss") for row in read_metrics(tmp_path)}
    assert losses[9 * SIZE]
    assert losses[12 * SIZE] == losses[18 * SIZE] == 0


def test_targets_that_break_their_promise_fail_the_run(tmp_path, monkeypatch):
    check = updater.Updater.check

    def spoilt(self):
        monkeypatch.setattr(Scaled, "scale", 2.0)
        check(self)

    monkeypatch.setattr(updater.Updater, "check", spoilt)
    with pytest.raises(RecordError, match=r"test_targets\.py:\d+ no longer does.*declared"):
        hucc.train(ppo(learner=f"{__name__}:Scaled"), tmp_path)
