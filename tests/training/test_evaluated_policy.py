from unittest import mock

import pytest
import torch
from helpers import tiny

import hucc
from hucc.evaluation.policy import RecordedPolicy, fastest_form
from hucc.evaluation.scoring import play_episodes
from hucc.training.evaluated_policy import EvaluatedPolicy
from hucc_launch.folders.metrics import read_metrics

PPO = "agent=ppo env=pendulum optim.lr=0.01 max_steps=3072 eval.interval=1024 eval.episodes=2"


def test_evaluations_share_a_record_and_each_scores_its_own_weights(tmp_path):
    config = hucc.compose(*PPO.split(), "checkpoint.keep_evaluated=true")
    with mock.patch.object(
        RecordedPolicy, "__init__", autospec=True, side_effect=RecordedPolicy.__init__
    ) as recordings:
        hucc.train(config, tmp_path)
    assert recordings.call_count == 1
    logged = [row["eval/return"] for row in read_metrics(tmp_path) if "eval/return" in row]
    saved = sorted(map(hucc.load_policy, (tmp_path / "checkpoints").rglob("*.npz")), key=_step)
    scores = {_step(each): play_episodes(each, config.env.build(2), config) for each in saved}
    assert len(set(logged)) == 3
    assert logged == pytest.approx([each["eval/return"] for each in scores.values()], 1e-4)


def _step(policy):
    return policy._trained.step


def test_the_record_is_made_again_after_any_other_change():
    with hucc.setup_training(tiny()) as setup:
        policies, network = EvaluatedPolicy(setup), setup.model["q"]

        def is_kept_after(change):
            before = fastest_form(policies.get(), 3)
            change()
            return fastest_form(policies.get(), 3) is before

        def run_users_code():
            setup.user_code.has_run = True
            setup.user_code.note_recording({})

        weight = next(network.parameters())
        assert is_kept_after(lambda: weight.data.add_(1))
        assert not is_kept_after(lambda: setattr(weight, "data", torch.ones_like(weight)))
        assert not is_kept_after(lambda: setattr(network, "scale", 2))
        assert not is_kept_after(run_users_code)
        setup.user_code.has_run = True  # as it stays while updates run in torch
        assert not is_kept_after(lambda: None)
