"""The examples of offline learning, on a task of one step whose answers are known."""

import re

import numpy as np
import pytest
from helpers import ROOT

import hucc

EXAMPLES = ROOT / "examples" / "offline"
ENV = "env=gym", "env.id=offline_toys:Echo-v0", "+env.args.space=box"


@pytest.fixture
def dataset(tmp_path):
    """The first action is uniform in [-1, 3], and its reward is 1 less its distance from 2."""
    action = np.random.default_rng(0).uniform([-1, 1], [3, 2], (2000, 2))
    seen, ones = np.zeros((2000, 2)), np.ones(2000, int)
    steps = {"obs": seen, "action": action, "reward": 1 - abs(action[:, 0] - 2)}
    ends = {"episode.length": ones, "episode.terminated": ones > 0, "episode.final.obs": seen}
    np.savez(tmp_path / "d.npz", format=2, **steps, **ends)
    return tmp_path / "d.npz"


# Cloning takes the mean. IQL takes the mean under the weights exp(3 * reward), which is 1.93.
@pytest.mark.parametrize(("name", "expected"), [("cloning", 1), ("td3_bc", 2), ("iql", 1.93)])
def test_an_example_finds_its_action_in_a_captured_update(
    dataset, tmp_path, monkeypatch, name, expected
):
    monkeypatch.syspath_prepend(EXAMPLES)
    settings = f"experiment={name}", f"replay.dataset={dataset}", "learner.graph=true"
    small = "model.hidden=[32,32]", "optim.lr=3e-3", "agent.polyak=0.9", "max_steps=1000"
    config = hucc.compose(*ENV, *settings, *small, config_dir=EXAMPLES / "conf")
    hucc.train(config, tmp_path / "run")
    action = hucc.load_policy(tmp_path / "run")(np.zeros((1, 2)))
    assert action[0, 0] == pytest.approx(expected, abs=0.15)
    assert not re.search(r"\._[a-z]", (EXAMPLES / f"{name}.py").read_text())


def test_xqc_scales_rewards_by_the_datasets_returns(dataset, tmp_path):
    settings = "agent=xqc", f"replay.dataset={dataset}", "max_steps=3", "replay.batch_size=8"
    small = "agent.gamma=0.9", "model.hidden=[8]", "model.q.hidden=[8]", "learner.threads=1"
    with hucc.setup_training(hucc.compose(*ENV, *settings, *small)) as setup:
        batch = setup.source.next_batch()
        scaled = setup.prefetcher.load(batch).data["reward"].numpy()
        deviation = np.load(dataset)["reward"].std()
        np.testing.assert_allclose(scaled, batch.data["reward"] / deviation, rtol=1e-4)
        assert hucc.train(setup, tmp_path / "run")["step"] == 3
