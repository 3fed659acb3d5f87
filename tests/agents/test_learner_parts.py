"""What every learner has: its count, its batch, its metrics, and further networks and targets."""

import importlib
import re

import pytest
import torch
from helpers import ROOT, same_weights, tiny
from small_agents import AGENTS, filled

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.agents.ppo import PpoLearner
from hucc.checkpoints.store import read_checkpoint
from hucc.config import memory
from hucc.training.learner_state import LearnerState
from hucc.training.updates import updater
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.metrics import read_metrics

SMALL = {"model": {"hidden": [8]}, "eval": {"interval": None, "episodes": 1}}


def variant(agent, name, /, **changes):
    own = AGENTS[agent]["agent"] | {"learner": f"{__name__}:{name}"}
    return tiny(**SMALL, agent=own).with_changes(changes)


def saved(folder):
    return read_checkpoint(newest_checkpoint(folder))


class Counting(DqnLearner):
    capturable = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.total, self.seen = torch.zeros(()), []
        self.every(25, lambda: self.seen.append(int(self.updates)))

    def td_loss(self, q, target):
        self.total += self.updates
        self.log_metric("count", -1)
        self.log_metric("count", count := self.updates.float())
        count += 1000
        self.log_metric("reward", self.batch["reward"])
        return super().td_loss(q, target)


@pytest.mark.parametrize("graph", [True, False])
def test_the_count_is_right_in_bursts_after_checks_and_after_a_resume(tmp_path, monkeypatch, graph):
    monkeypatch.setattr(updater, "_CHECK_INTERVAL", 0.1)
    for steps in (1000, 2000):
        config = variant("dqn", "Counting", max_steps=steps, learner={"graph": graph})
        with hucc.setup_training(config) as setup:
            hucc.train(setup, tmp_path)
    learner, count, before = setup.learner, saved(tmp_path)["counters"]["updates"], 0
    assert learner.updates == count > 75
    assert learner.total == sum(range(count))
    assert learner.seen == list(range(25, count, 25))
    for line in (each for each in read_metrics(tmp_path) if "train/count" in each):
        assert line["train/count"] == pytest.approx((before + line["train/updates"] - 1) / 2)
        assert line["train/reward"] > 0.9
        before = line["train/updates"]
    assert before == count


class OwnNames(DqnLearner):
    updates = 100

    def update(self, data, weights):
        self.updates, self.batch, self.reset = self.updates + 2, "mine", True
        return super().update(data, weights)


def test_a_class_keeps_its_own_attributes_of_these_names():
    with filled({"agent": {"kind": "dqn", "learner": f"{__name__}:OwnNames"}}) as (setup, batch):
        assert not hasattr(setup.learner, "batch")
        with pytest.raises(hucc.HuccError, match="only during the step"):
            _ = setup.learner.batch
        setup.learn(batch)
        assert (setup.learner.updates, setup.learner.batch) == (102, "mine")


class Logging(PpoLearner):
    capturable = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rollouts = torch.zeros(())

    def advantages(self, rollout, value, next_value):
        self.log_metric("rollout", self.rollouts.add_(1))
        return super().advantages(rollout, value, next_value)

    def extra_loss(self, data):
        return 3 * self.batch["reward"].flatten()


@pytest.mark.parametrize("graph", [True, False])
def test_a_rollouts_targets_log(tmp_path, graph):
    size = 8 * 2
    config = variant("ppo", "Logging", learner={"graph": graph}, log={"interval": 3 * size})
    config = config.with_changes({"actors": {"threads": 1, "envs_per_thread": 2}})
    for rollouts in (15, 30):
        hucc.train(config.with_changes({"max_steps": rollouts * size}), tmp_path)
    lines = [each for each in read_metrics(tmp_path) if "train/loss" in each]
    assert [each["train/rollout"] for each in lines] == list(range(2, 30, 3))
    for line in lines:
        parts = line["train/policy_loss"] + 0.5 * line["train/value_loss"] + 3
        assert line["train/loss"] == pytest.approx(parts - 0.01 * line["train/entropy"], abs=1e-5)
    assert "left to torch" not in (tmp_path / "train.log").read_text()


class Predicting(DqnLearner):
    capturable = True
    name = "guess"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.guesses = self.add_network(self.name, self.agent.spaces.observation, 1, count=2)
        self.slow = self.add_target(self.guesses, polyak=0.75)

    def update(self, data, weights):
        errors = self.guesses(self.observation(data, 0)) - 5
        self.minimize(errors.square(), "guess")
        self.log_metric("error", errors.abs())
        return super().update(data, weights)


OWN = {
    "agent": {"epsilon": 0.5},
    "model": {"guess": {"hidden": [3]}},
    "optim": {"guess": {"lr": 0.1, "lr_drops": [60]}},
    "deterministic": True,
}


def test_an_added_network_learns_resumes_and_is_inherited(tmp_path):
    config, whole, halves = variant("dqn", "Predicting", **OWN), tmp_path / "a", tmp_path / "b"
    hucc.train(config, whole)
    hucc.train(config.with_changes({"max_steps": 1000}), halves)
    hucc.train(config, halves)
    state = saved(whole)
    assert same_weights(whole, halves)
    assert list(hucc.load_policy(whole).model) == ["q"]
    torch.testing.assert_close(state["inherited"], saved(halves)["inherited"], rtol=0, atol=0)
    assert state["inherited"]["guess.layers.0.weight"].shape == (2, 3, 4)
    assert state["optimizers"]["guess"]["param_groups"][0]["lr"] == 0.05
    assert read_metrics(whole)[-1]["train/error"] < 0.5
    assert "torch, because" not in (halves / "train.log").read_text()

    trained = state["inherited"]["guess.layers.0.weight"]
    for parts, is_taken in ((None, True), (["q"], False), (["learner.guess"], True)):
        start = {"init_from": str(whole), "init_parts": parts}
        with hucc.setup_training(config.with_changes(start)) as setup:
            weight = setup.learner.guess.layers[0].weight
            assert weight.equal(trained) == is_taken
            assert setup.learner.slow.layers[0].weight.equal(weight)


def test_a_fork_keeps_an_added_networks_weights_and_takes_its_own_rate(tmp_path):
    hucc.train(variant("dqn", "Predicting", optim={"guess": {"lr": 0.1}}), tmp_path)
    state = saved(tmp_path)
    with hucc.setup_training(variant("dqn", "Predicting", optim={"guess": {"lr": 0.2}})) as fork:
        held = LearnerState(fork)
        fork.load_state_dict(state)
        held.load_state_dict(state, is_fork=True)
        assert fork.optimizers["guess"].param_groups[0]["lr"] == pytest.approx(0.2)
        torch.testing.assert_close(fork.inherited_state(), state["inherited"])
        assert not fork.learner.slow.layers[0].bias.equal(fork.learner.guess.layers[0].bias)


@pytest.mark.parametrize("name", ["Resetting", "WithValue"])
def test_the_manuals_variants_are_captured(name, monkeypatch, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/variants.md").read_text(), re.DOTALL)
    source = next(each for each in blocks if f"class {name}(" in each).replace("20_000", "40")
    (tmp_path / f"{name}.py").write_text(f"from hucc.agents.sac import SacLearner\n{source}")
    monkeypatch.syspath_prepend(tmp_path)
    config = tiny(**SMALL, **AGENTS["sac"]).with_changes({"agent": {"learner": f"{name}:{name}"}})
    hucc.train(config, tmp_path / "run")
    log = (tmp_path / "run/train.log").read_text()
    assert "captured:" in log
    assert "torch, because" not in log


def test_an_added_target_moves_by_its_polyak():
    with hucc.setup_training(variant("dqn", "Predicting")) as setup, torch.no_grad():
        online, slow = (each.layers[0].bias for each in (setup.learner.guess, setup.learner.slow))
        online.fill_(8), slow.fill_(4)
        setup.learner.move_targets()
        assert (slow == 5).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"gues": {"hidden": [3]}}}, r"model\.gues: .* Did you mean guess"),
        ({"optim": {"gues": {"lr": 1}}}, r"optim\.gues: .* Did you mean guess"),
        ({"optim": {"guess": {"x": {"lr": 1}}}}, r"optim\.guess\.x: "),
        ({"agent": {"learner_args": {"name": "q"}}}, "'q' is in use"),
        ({"agent": {"learner_args": {"name": "update"}}}, "'update' is in use"),
    ],
)
def test_a_wrong_name_is_refused(changes, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(variant("dqn", "Predicting", **changes))


def test_an_added_network_counts_as_memory(monkeypatch):
    estimates = []
    monkeypatch.setattr("hucc.setup.check_memory", lambda *given: estimates.append(given[2]))
    config = variant("dqn", "Predicting", model={"guess": {"hidden": [1500, 1500]}})
    hucc.setup_training(config).close()
    assert estimates[1] - estimates[0] > memory.MODEL_COPIES * 4 * 2 * 1500**2


def test_the_moments_of_rnd_are_those_of_all_rows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "rnd")
    moments = importlib.import_module("rnd").Moments(torch.zeros(3))
    rows = torch.randn(4, 5, 3, generator=torch.manual_seed(0)) + torch.arange(4.0).view(4, 1, 1)
    for batch in rows:
        moments.add(batch)
    torch.testing.assert_close(
        (moments.variance, moments.mean), torch.var_mean(rows, (0, 1), correction=0)
    )


@pytest.mark.slow
def test_rnd_opens_a_lock_that_ppo_does_not(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "rnd")
    settings = "agent=ppo env=gym env.id=lock:Lock-v0 max_steps=3e4 deterministic=true device=cpu"
    for learner, score in (("rnd:Rnd", 1), ("null", 0)):
        config = hucc.compose(*settings.split(), f"agent.learner={learner}", "eval.interval=null")
        assert hucc.train(config, tmp_path / learner[:3])["eval/return"] == score
    assert read_metrics(tmp_path / "rnd")[-1]["train/bonus"] > 0
    assert "torch, because" not in (tmp_path / "rnd" / "train.log").read_text()
    assert "._" not in (ROOT / "examples/rnd/rnd.py").read_text().replace(".__init__", "")
