import gymnasium
import numpy as np
import pytest
import torch
from helpers import tiny, toy_env
from torch import tensor

import hucc
from hucc.agents.parts.q_values import best_action, dueling_q


def test_the_dueling_mean_spans_all_actions():
    scores = tensor([[10.0, 3.0, 6.0, 9.0]])
    assert dueling_q(scores, None).tolist() == [[7, 10, 13]]
    assert dueling_q(scores, tensor([[True, True, False]])).tolist() == [[10, 13, 7]]


def test_the_best_action_is_legal():
    assert best_action(tensor([[-5.0, 9.0, -2.0]]), tensor([[True, False, True]])).tolist() == [2]


@pytest.mark.parametrize(("kind", "losses"), [("apex", [0.125, 2.5 / 2]), ("dqn", [0.25, 9 / 2])])
def test_td_loss_by_hand(kind, losses):
    """Every Q-value is 1."""
    config = tiny(agent={"kind": kind, "dueling": False}, model={"hidden": []})
    with hucc.setup_training(config) as setup:
        for network in (setup.learner.online, setup.learner.target):
            network.load_state_dict(
                {"layers.0.weight": torch.zeros(2, 4), "layers.0.bias": torch.ones(2)}
            )
        data = {"obs": torch.zeros(2, 2, 4), "action": tensor([0, 1])}
        data |= {"reward": tensor([1.5, 3.5]), "discount": tensor([0.0, 0.5])}
        metrics, priorities = setup.learner.update(data, tensor([1.0, 0.5]))
    assert priorities.tolist() == pytest.approx([0.5, 3.0], abs=1e-5)
    assert metrics["loss"] == sum(losses) / 2


@pytest.mark.parametrize(("double", "next_value"), [(True, 10), (False, 20)])
def test_double_q_values_the_online_networks_choice(double, next_value):
    agent = {"double": double, "dueling": False, "target_interval": 2}
    with hucc.setup_training(tiny(agent=agent, model={"hidden": []}, optim={"lr": 0})) as setup:
        online = {"layers.0.weight": torch.zeros(2, 4), "layers.0.bias": tensor([2.0, 1.0])}
        setup.model["q"].load_state_dict(online)
        target = online | {"layers.0.bias": tensor([10.0, 20.0])}
        setup.learner.load_state_dict({"target": target, "updates": 0})
        data = {"obs": torch.zeros(2, 1, 4), "action": tensor([1])}
        data |= {"reward": tensor([3.0]), "discount": tensor([0.5])}
        errors = [setup.learner.update(data, tensor([1.0])).priorities.item() for _ in range(3)]
    before, after_the_copy = 3 + 0.5 * next_value - 1, 3 + 0.5 * 2 - 1
    assert errors == pytest.approx([before, before, after_the_copy], abs=1e-4)


@pytest.mark.parametrize(
    ("head", "outputs", "loss", "error"),
    [
        # Over the returns 0 and 4, the target 0.5 + 0.5 * (0 or 4) has the mass 1/2 on each.
        ("categorical", np.log([3 / 4, 1 / 4, 1 / 4, 3 / 4]), -np.log(3 / 16) / 2, 2 - 1),
        # The quantiles 1 and 2, at the levels 1/4 and 3/4, meet the returns 0.5 and 2.5.
        ("quantile", [1, 2, 0, 4], (0.75 * 0.125 + 0.25 * 1 + 0.25 * 1 + 0.75 * 0.125) / 4, 0),
    ],
)
def test_a_distribution_of_returns_by_hand(head, outputs, loss, error):
    """Each of two actions has two atoms. The first was taken, and the second has the best mean."""
    agent = {"kind": "dqn", "critic_head": head, "atoms": 2}
    agent |= {"value_range": [0, 4]} if head == "categorical" else {}
    with hucc.setup_training(tiny(agent=agent, model={"hidden": []})) as setup:
        weights = {"layers.0.weight": torch.zeros(4, 4), "layers.0.bias": tensor(outputs)}
        for network in (setup.learner.online, setup.learner.target):
            network.load_state_dict(weights)
        assert setup.policy(np.zeros((1, 4))).tolist() == [1]
        data = {"obs": torch.zeros(2, 1, 4), "action": tensor([0])}
        data |= {"reward": tensor([0.5]), "discount": tensor([0.5])}
        metrics, priorities = setup.learner.update(data, tensor([1.0]))
    assert (metrics["loss"].item(), priorities.item()) == pytest.approx((loss, error), abs=1e-5)


@pytest.mark.parametrize("head", ["categorical", "quantile"])
def test_a_dueling_distribution_is_captured_and_learns_legal_actions(tmp_path, head):
    config = tiny(
        env=toy_env("Matching"), max_steps=30_000, stop_at_return=1, eval={"episodes": 50}
    )
    changes = {"agent": {"critic_head": head, "atoms": 11}, "learner": {"graph": True}}
    result = hucc.train(config.with_changes(changes | {"inference": "compiled"}), tmp_path)
    assert result["eval/return"] == 1


def test_the_preset_solves_gymnasiums_cartpole(tmp_path):
    hucc.train(hucc.compose("experiment=cartpole_apex", "stop_at_return=500"), tmp_path)
    policy, envs = hucc.load_policy(tmp_path), gymnasium.make_vec("CartPole-v1", 20, "sync")
    observation, playing, total = envs.reset(seed=123)[0], np.ones(20, bool), np.zeros(20)
    while playing.any():
        observation, reward, terminated, truncated, _ = envs.step(policy(observation))
        total += reward * playing
        playing &= ~(terminated | truncated)
    assert total.mean() >= 475


@pytest.mark.parametrize(
    "changes",
    [{}, {"inference": "torch", "replay": {"alpha": 0}, "optim": {"kind": "rmsprop", "lr": 3e-3}}],
)
def test_learns_from_nested_observations_with_a_mask_and_offset_actions(tmp_path, changes):
    config = tiny(
        env=toy_env("Matching"), max_steps=30_000, stop_at_return=1, eval={"episodes": 50}
    )
    assert hucc.train(config.with_changes(changes), tmp_path)["eval/return"] == 1
    envs = gymnasium.make_vec("toys:Matching-v0", 30)
    actions = hucc.load_policy(tmp_path)(envs.reset(seed=5)[0])
    assert envs.step(actions)[1].mean() > 0.9


def test_a_convolutional_network_learns_from_pictures_and_a_flag(tmp_path):
    model = {"kind": "cnn", "convolutions": [[8, 3, 3]], "hidden": [32]}
    config = tiny(
        env=toy_env("Spot"),
        model=model,
        max_steps=6000,
        deterministic=True,
        replay={"samples_per_insert": 4},
        eval={"episodes": 100, "interval": None},
    )
    assert hucc.train(config, tmp_path)["eval/return"] > 0.9
