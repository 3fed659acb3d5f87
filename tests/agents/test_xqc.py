"""XQC against a plain reference, which is written from the paper's description."""

import copy
import math

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from helpers import toy_env
from torch import nn

import hucc
from hucc.training.prefetcher import DeviceBatch

BATCH, ATOMS = 16, torch.linspace(-5, 5, 101)
SMALL = ["agent=xqc", "env=pendulum", "model.hidden=[8,8]", "model.q.hidden=[12,12]"]


def plain_copy(network):
    """Returns torch's own layers, with the network's weights."""
    sizes = [layer.in_features for layer in network.layers]
    layers = [nn.BatchNorm1d(sizes[0], eps=1e-3, momentum=0.01)]
    layers[0].bias.requires_grad_(False)  # its gradient is 0, but for rounding
    for layer, size in zip(network.layers, sizes[1:], strict=False):
        linear = nn.Linear(layer.in_features, size, bias=False)
        linear.weight.data.copy_(layer.weight)
        layers += [linear, nn.BatchNorm1d(size, eps=1e-3, momentum=0.01), nn.ReLU()]
    return nn.Sequential(*layers, copy.deepcopy(network.layers[-1]))


def linears(network):
    return [each for each in network.modules() if isinstance(each, nn.Linear)]


class Reference:
    def __init__(self, model):
        self.pi, self.q = plain_copy(model["pi"]), nn.ModuleList(map(plain_copy, model["q"]))
        self.target = copy.deepcopy(self.q)
        self.log_alpha = torch.tensor(math.log(0.01), requires_grad=True)
        groups = {"pi": self.pi.parameters(), "q": self.q.parameters(), "alpha": [self.log_alpha]}
        self.optimizers = {name: torch.optim.Adam(each, 3e-4) for name, each in groups.items()}

    def step(self, name, loss):
        self.optimizers[name].zero_grad()
        loss.backward()
        self.optimizers[name].step()
        for layer in linears(self.pi) + linears(self.q):
            layer.weight.data = nn.functional.normalize(layer.weight.data, dim=1)

    def sample(self, state):
        mean, log_std = self.pi(state).chunk(2, 1)
        gaussian = torch.distributions.Normal(mean, log_std.clamp(-10, 2).exp())
        raw = mean + gaussian.scale * torch.randn(mean.shape)
        slope = torch.distributions.TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
        return raw.tanh(), (gaussian.log_prob(raw) - slope).sum(1)

    def fit_critics(self, state, action, reward, discount, following):
        self.pi.eval(), self.q.train(), self.target.train()
        with torch.no_grad():
            next_action, log_prob = self.sample(following)
            both = torch.cat(
                [torch.cat([state, action], 1), torch.cat([following, next_action], 1)]
            )
            later = [critic(both)[BATCH:].softmax(1) for critic in self.target]
            target = torch.zeros(BATCH, 101)
            for i in range(BATCH):
                lower = min((each[i] for each in later), key=lambda p: p @ ATOMS)
                moved = reward[i] + discount[i] * (ATOMS - self.log_alpha.exp() * log_prob[i])
                nearness = 1 - (moved.clamp(-5, 5)[None] - ATOMS[:, None]).abs() / 0.1
                target[i] = nearness.clamp(min=0) @ lower
        loss = sum(nn.functional.cross_entropy(q(both)[:BATCH], target) for q in self.q) / 2
        self.step("q", loss)
        for slow, fast in zip(self.target.parameters(), self.q.parameters(), strict=True):
            slow.data = 0.995 * slow.data + 0.005 * fast.data
        return loss.item()

    def fit_policy(self, state):
        self.pi.train(), self.q.eval()
        action, log_prob = self.sample(state)
        values = [critic(torch.cat([state, action], 1)).softmax(1) @ ATOMS for critic in self.q]
        loss = (self.log_alpha.exp().detach() * log_prob - torch.minimum(*values)).mean()
        self.step("pi", loss)
        self.step("alpha", self.log_alpha * (-log_prob.detach().mean() + 0.5))
        return loss.item()


def assert_same(network, plain):
    norms = [each for each in plain if isinstance(each, nn.BatchNorm1d)]
    for ours, theirs in zip([*network.layers, *network.norms], linears(plain) + norms, strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=1e-4)


def test_updates_match_a_plain_reference():
    with hucc.setup_training(hucc.compose(*SMALL, f"replay.batch_size={BATCH}")) as setup:
        model, learner, reference = setup.model, setup.learner, Reference(setup.model)
        for seed in range(3):
            torch.manual_seed(seed)
            states, actions = 3 * torch.randn(2, 3 * BATCH, 3), torch.rand(3 * BATCH, 1) * 2 - 1
            rewards, discounts = 2 * torch.randn(3 * BATCH), 0.975 * (torch.rand(3 * BATCH) > 0.2)
            (name,) = setup.agent.layout.fields
            data = {name: states, "action": 2 * actions, "reward": rewards, "discount": discounts}
            torch.manual_seed(seed)
            metrics = setup.learn(DeviceBatch(data, torch.ones(3 * BATCH), None)).metrics
            torch.manual_seed(seed)
            for rows in torch.arange(3 * BATCH).view(BATCH, 3).T:
                item = states[0], actions, rewards, discounts, states[1]
                loss = reference.fit_critics(*(each[rows] for each in item))
            policy_loss = reference.fit_policy(states[0, rows])
            assert metrics["loss"].mean().item() == pytest.approx(loss, rel=1e-4)
            assert metrics["value"].mean().item() == pytest.approx(-policy_loss, abs=1e-4)

        assert_same(model["pi"], reference.pi)
        for i in range(2):
            assert_same(model["q"][i], reference.q[i])
            assert_same(learner.target_critics[i], reference.target[i])
        assert learner.temperature.log().item() == pytest.approx(
            reference.log_alpha.item(), abs=1e-5
        )


def test_its_settings_are_the_papers():
    config = hucc.compose("experiment=mujoco_xqc", "max_steps=5e4")
    assert config.model.at("pi").hidden == (256,) * 4
    assert config.model.at("q").hidden == (512,) * 4
    assert (config.replay.batch_size, config.replay.warmup) == (256, 5000)
    for schedule in (config.optim.lr_schedule, config.agent.temperature_lr_schedule):
        assert schedule.value_at(50_000, config.max_steps) == pytest.approx(0.955)


@pytest.mark.parametrize(("limit", "gamma"), [(20, 0.95), (200, 0.975), (5000, 0.995)])
def test_gamma_follows_the_time_limit_of_training(limit, gamma):
    limits = f"env.max_episode_steps={limit}", "+env.eval.max_episode_steps=400"
    with hucc.setup_training(hucc.compose(*SMALL, *limits)) as setup:
        assert setup.agent.writer().gamma == pytest.approx(gamma)


def test_a_resume_leaves_a_null_gamma_null_and_refuses_another(tmp_path):
    """Otherwise a report would list a resumed seed as another config."""

    def train(name, *overrides):
        hucc.train(hucc.compose(*SMALL, "eval.episodes=1", *overrides), tmp_path / name)

    train("null", "max_steps=8")
    train("null", "max_steps=16")
    assert yaml.safe_load((tmp_path / "null/config.yaml").read_text())["agent"]["gamma"] is None
    train("set", "max_steps=8", "agent.gamma=0.5")
    with pytest.raises(hucc.ConfigError, match=r"another experiment: agent\.gamma"):
        train("set", "max_steps=16")


def test_an_env_without_a_time_limit_needs_a_gamma():
    gymnasium.register("Endless-v0", "gymnasium.envs.classic_control:PendulumEnv")
    try:
        with pytest.raises(hucc.ConfigError, match=r"agent\.gamma: null .* has none"):
            hucc.setup_training(hucc.compose("agent=xqc", "env=gym", "env.id=Endless-v0"))
    finally:
        del gymnasium.registry["Endless-v0"]


def test_sampled_rewards_are_divided_by_the_deviation_of_each_envs_return():
    config = hucc.compose(*SMALL, "env.max_episode_steps=7", "actors.envs_per_thread=3")
    with hucc.setup_training(config) as setup:
        (envs,), rng, returns = setup.envs, np.random.default_rng(0), [np.zeros(3)]
        envs.reset(0), setup.eval_envs.reset(0)
        for _ in range(20):
            _, reward, terminated, truncated, _ = envs.step(rng.uniform(-2, 2, (3, 1)))
            returns.append(0.95 * ~(terminated | truncated) * returns[-1] + reward)
            setup.eval_envs.step(np.zeros((len(setup.eval_envs), 1)))  # which must not count
        batch = DeviceBatch({"reward": torch.tensor([1.0, -3.0])}, torch.ones(2), np.arange(2))
        scaled = setup.prefetcher.load(batch).data["reward"]
    assert scaled.tolist() == pytest.approx([1, -3] / np.std(returns[1:]), rel=1e-5)


@pytest.mark.slow
def test_it_learns_a_toy_task(tmp_path):
    agent, model = {"kind": "xqc", "gamma": 0.9, "random_steps": 200}, {"q": {"hidden": [32]}}
    replay = {"batch_size": 32, "warmup": 200, "updates_per_step": 1}
    config = {"env": toy_env("Aiming"), "agent": agent, "model": model | {"hidden": [16]}}
    config |= {"replay": replay, "optim": {"lr": 3e-3}, "max_steps": 2500, "deterministic": True}
    assert hucc.train(config | {"device": "cpu"}, tmp_path)["eval/return"] > -0.1
