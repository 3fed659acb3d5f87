"""The rollout source, with an agent of the kind that a user writes."""

import signal
from collections import Counter

import pytest
import torch
from helpers import same_weights, tiny, toy_env

import hucc
from hucc.training.updates.updater import Updater
from hucc_launch.folders.metrics import read_metrics

PPO = {"kind": "ppo", "steps": 10, "minibatches": 2, "epochs": 3}
FEW = {"threads": 2, "envs_per_thread": 2}


def test_each_step_is_learnt_from_once_in_each_epoch_with_the_latest_weights(tmp_path):
    config = tiny(agent=PPO, actors=FEW, max_steps=100, optim={"lr": 0.01})
    with hucc.setup_training(config) as setup:
        update, seen, divergences = setup.learner.update, [], []

        def watched(data, weights):
            seen.extend(map(tuple, data["obs"][0].tolist()))
            divergences.append((result := update(data, weights)).metrics["kl"].item())
            return result

        setup.learner.update = watched
        assert hucc.train(setup, tmp_path)["step"] == 120  # the last rollout is whole, and is used
    for first in range(0, 360, 120):
        epochs = [Counter(seen[start : start + 40]) for start in range(first, first + 120, 40)]
        assert epochs[0] == epochs[1] == epochs[2]
        assert seen[first : first + 40] != seen[first + 40 : first + 80]
    assert len(set(seen)) == 120
    assert max(divergences[::6]) < 1e-7 < min(divergences[1::6])


@pytest.mark.parametrize(
    "more", [{}, {"lstm_width": 4, "recompute_advantages": True}], ids=["plain", "recurrent"]
)
@pytest.mark.slow
def test_it_resumes_bit_for_bit_from_any_point_of_a_rollout(tmp_path, more, monkeypatch):
    falling = {"values": [0.5, 0.1]}
    agent = PPO | more | {"entropy_weight": falling}
    config = tiny(agent=agent, actors=FEW, deterministic=True, max_steps=200, log={"interval": 40})
    config = config.with_changes({"optim": {"lr_schedule": falling}})
    hucc.train(config, tmp_path / "whole")
    assert "captured:" in (tmp_path / "whole" / "train.log").read_text()
    monkeypatch.setattr(Updater, "burst", lambda *_: None)  # so that it can stop after any update
    stops = []
    for iterations in (4, 7, 2, 9, 21):
        with hucc.setup_training(config) as setup:
            resume, left = setup.source.resume, iter(range(iterations, -99, -1))
            setup.source.resume = lambda r=resume, n=left: next(n) or signal.raise_signal(2) or r()
            with pytest.raises(KeyboardInterrupt):
                hucc.train(setup, tmp_path / "broken")
            saved = setup.source.state_dict(paused=True)["rollout"]
            stops.append((len(saved["parts"][0]["items"]["valid"]), saved["position"]))
    hucc.train(config, tmp_path / "broken")
    assert any(0 < filled < 10 for filled, _ in stops)
    assert any(position % 2 for _, position in stops)
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    whole, broken = (
        [{k: v for k, v in row.items() if k.startswith(("train", "eval"))} for row in rows]
        for rows in map(read_metrics, (tmp_path / "whole", tmp_path / "broken"))
    )
    assert whole == [pytest.approx(row) for row in broken]


def test_envs_that_cannot_be_saved_lose_no_step_and_their_episodes_are_cut():
    config = tiny(env=toy_env("Pictures"), agent=PPO, actors=FEW, deterministic=True)
    with hucc.setup_training(config) as first, hucc.setup_training(config) as second:
        for _ in range(3):
            first.source.next_batch()
        second.load_state_dict(state := first.state_dict(paused=True))
        before = state["actors"]["rollout"]["parts"][1]
        after = second.source.state_dict(paused=True)["rollout"]["parts"][1]
        assert (after["windows"]["obs"] == before["windows"]["obs"]).all()
        assert (after["items"]["terminated"][2] ^ after["items"]["truncated"][2]).all()


def test_a_run_continues_with_other_actors(tmp_path):
    config = tiny(agent=PPO, actors=FEW, max_steps=80)
    hucc.train(config, tmp_path)
    wider = config.with_changes({"max_steps": 140, "actors": {"envs_per_thread": 3}})
    assert hucc.train(wider, tmp_path)["step"] == 140


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": PPO | {"minibatches": 7}}, "agent.minibatches: a rollout's 160 steps"),
        ({"agent": PPO | {"minibatches": 5, "lstm_width": 4}}, "16 sequences"),
        ({"agent": PPO, "actors": {"ray": {}}}, "actors: Ray's actors fill a replay"),
        ({"agent": PPO, "optim": {"actor_critic": {"v": {"lr": 1}}}}, "share one optimiser"),
    ],
)
def test_settings_that_rollouts_cannot_follow_are_refused(changes, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(tiny(**changes))


def test_a_target_of_the_wrong_shape_is_named(tmp_path):
    with hucc.setup_training(tiny(agent=PPO)) as setup:
        setup.learner.rollout_targets = lambda rollout: {"mine": torch.zeros(160)}
        with pytest.raises(hucc.ConfigError, match=r"mine has the shape \[160\]"):
            hucc.train(setup, tmp_path)
