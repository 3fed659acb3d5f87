"""When the actions of `every` and the evaluations happen, and variants that reset."""

import pytest
import torch
from helpers import ROOT, same_weights, tiny
from small_agents import AGENTS, filled
from torch import nn

import hucc
from hucc.agents.sac import SacLearner
from hucc.training.updates.updater import Updater
from hucc_launch.folders.metrics import read_metrics

SAC = AGENTS["sac"] | {"model": {"hidden": [8]}}


class Dropping(nn.Sequential):
    capturable = True

    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 16), nn.Dropout(0.5), nn.Linear(16, outputs))


class Droq(SacLearner):
    capturable = True
    interval = 1

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.target_critics.train()
        self.seen = []
        self.every(self.interval, self.start_afresh)

    def start_afresh(self):
        self.seen.append(int(self.updates))
        self.reset("pi")
        self.reset("q")


def droq(interval, **changes):
    agent = {"learner": f"{__name__}:Droq", "learner_args": {"interval": interval}}
    model = {"q": {"kind": f"{__name__}:Dropping"}}
    settings = {"agent": agent, "model": model, "learner": {"graph": True}, "deterministic": True}
    return tiny(**SAC).with_changes(settings).with_changes(changes)


def test_no_action_follows_the_last_update(tmp_path):
    ending = {"max_steps": 100, "replay": {"warmup": 500}, "final_updates": 20}
    scores = hucc.train(droq(2e1, **ending), tmp_path / "parts")
    never = hucc.train(droq(1000, **ending), tmp_path / "never")
    assert scores["eval/return"] == never["eval/return"]
    assert same_weights(tmp_path / "parts", tmp_path / "never")


@pytest.mark.parametrize("interval", [1, 4])
def test_dropout_in_the_targets_and_resets_resume_exactly(tmp_path, interval):
    for name, steps in (("whole", 320), ("parts", 240), ("parts", 320)):
        with hucc.setup_training(droq(interval, max_steps=steps)) as setup:
            hucc.train(setup, tmp_path / name)
    learner = setup.learner
    assert learner.seen == list(range(interval, int(learner.updates), interval)) != []
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
    inputs = torch.ones(4, 3), torch.ones(4, 1)
    assert not torch.equal(*(learner.q_values(learner.target_critics, *inputs) for _ in range(2)))


def test_a_checkpoint_without_the_count_has_no_action_waiting():
    with hucc.setup_training(droq(5)) as setup:
        state = setup.state_dict(paused=True)
        setup.load_state_dict(state, 5)
        assert setup.has_periodic_work(5)
        del state["periodic_work_done"]
        setup.load_state_dict(state, 5)
        assert not setup.has_periodic_work(5)


def test_a_quick_warm_up_skips_no_evaluation(tmp_path):
    changes = {"replay": {"warmup": 900}, "eval": {"interval": 200, "episodes": 1, "envs": 1}}
    hucc.train(tiny(max_steps=1000).with_changes(changes), tmp_path)
    steps = [each["step"] for each in read_metrics(tmp_path) if "eval/return" in each]
    assert [step // 200 for step in steps] == [1, 2, 3, 4, 5]


def test_the_redq_example_is_captured_across_resets(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/redq")
    agent = {"learner": "redq:Redq", "critics": 4, "learner_args": {"reset_interval": 10}}
    with filled(SAC, agent=agent, learner={"graph": True}) as (setup, batch):
        updater = Updater(setup)
        for number in range(15):
            updater.update(batch, number)
        updater.check()
        assert updater.captured_updates >= 8
        assert all(each["step"] == 5 for each in setup.optimizers["q"].state.values())
