import copy

import numpy as np
import pytest
import torch
from helpers import tiny, toy_env
from small_agents import AGENTS, filled

import hucc
from hucc.agents.acting import policy_function
from hucc.models.inference import Inference


def test_an_update_equals_a_plain_reference():
    optim = {"kind": "sgd", "lr": 0.01, "momentum": 0, "weight_decay": 0, "max_grad_norm": None}
    agent = {"polyak": 0.9, "target_noise": 1}
    with filled(AGENTS["td3"], optim=optim, agent=agent) as (setup, batch):
        model, target = copy.deepcopy(setup.model), copy.deepcopy(setup.model)
        torch.manual_seed(0)
        setup.learn(batch._replace(weights=torch.ones(64)))  # two batches of 32

        def q(networks, observation, action):
            return networks["q"]({"observation": observation, "action": action})[..., 0]

        def descend(loss, module):
            parameters = list(module.parameters())
            for each, gradient in zip(
                parameters, torch.autograd.grad(loss, parameters), strict=True
            ):
                each.detach().sub_(0.01 * gradient)

        torch.manual_seed(0)
        for rows in (slice(0, 64, 2), slice(1, 64, 2)):
            now, later = batch.data["obs"][:, rows]
            action, reward, discount = (
                batch.data[k][rows] for k in ("action", "reward", "discount")
            )
            smoothed = target["pi"](later).tanh() + torch.randn(32, 1).clamp(-0.5, 0.5)
            wanted = reward + discount * q(target, later, smoothed.clamp(-1, 1)).amin(0).detach()
            descend((q(model, now, action / 2) - wanted).square().mean(), model["q"])
        descend(-q(model, now, model["pi"](now).tanh())[0].mean(), model["pi"])

        torch.testing.assert_close(setup.model.state_dict(), model.state_dict())
        for name, own in (("q", setup.learner.target_critics), ("pi", setup.learner.target_policy)):
            pairs = zip(target[name].parameters(), model[name].parameters(), strict=True)
            torch.testing.assert_close([*own.parameters()], [0.9 * a + 0.1 * b for a, b in pairs])


def test_exploration_adds_noise_after_the_tanh():
    config = tiny(env={"kind": "pendulum"}, agent={"kind": "td3", "random_steps": 0})
    with hucc.setup_training(config) as setup, torch.no_grad():
        seen = np.full((10_000, 3), 0.5, np.float32)
        greedy = setup.agent.greedy(setup.model, torch.from_numpy(seen), {}).action.numpy()
        compiled = policy_function(setup.agent, Inference.of(setup.model, 10_000), 0)({"obs": seen})
        in_torch = setup.agent.act(setup.model, torch.from_numpy(seen), {}).action.numpy()
    for noise in (compiled["action"] - greedy, in_torch - greedy):
        assert (noise.mean(), noise.std()) == pytest.approx((0, 0.2), abs=0.01)  # bounds of 2


@pytest.mark.slow
def test_it_learns_within_lopsided_bounds(tmp_path):
    replay = {"samples_per_insert": 32, "alpha": 0}
    agent = {"kind": "td3", "random_steps": 500}
    config = tiny(env=toy_env("Aiming"), agent=agent, replay=replay, max_steps=4000)
    result = hucc.train(config.with_changes({"optim": {"lr": 1e-3}}), tmp_path)
    assert result["eval/return"] > -0.1
