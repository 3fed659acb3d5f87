"""The point at step 0 is a real measurement, which changes nothing else."""

import json

import pytest
from helpers import same_weights, tiny

import hucc
from hucc.evaluation.scoring import play_episodes
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.results.series import Curves


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_it_scores_the_first_weights_once_and_leaves_training_as_it_was(tmp_path, agent):
    settings = [f"agent={agent}", "deterministic=true", "device=cpu", "max_steps=2100"]
    config = hucc.compose(*settings, "eval.interval=1000")
    with hucc.setup_training(config) as setup:
        untrained = play_episodes(setup.policy, setup.eval_envs, config)
    hucc.train(config, tmp_path / "with")
    hucc.train(config.with_changes({"eval": {"interval": None}}), tmp_path / "without")
    assert same_weights(tmp_path / "with", tmp_path / "without")
    assert not (tmp_path / "without" / "initial.json").exists()
    assert json.loads((tmp_path / "with" / "initial.json").read_text()) == {"step": 0, **untrained}
    steps, values = Curves(tmp_path / "with").points("eval/return")
    assert (steps[0], values[0]) == (0, untrained["eval/return"])
    assert read_metrics(tmp_path / "with")[0]["step"] > 0


def test_it_ends_no_run_and_a_resumed_run_keeps_it(tmp_path):
    assert hucc.train(tiny(stop_at_return=1), tmp_path)["step"] >= 1000
    (tmp_path / "initial.json").write_text("kept")
    assert hucc.train(tiny(), tmp_path)["step"] >= 2000
    assert (tmp_path / "initial.json").read_text() == "kept"
