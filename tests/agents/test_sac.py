import gymnasium
import numpy as np
import pytest
import torch
from helpers import fill, stored, tiny, toy_env, unbounded
from scipy import stats
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import hucc
from hucc.agents.sac.losses import squashed_sample
from hucc.replay.batch import Batch
from hucc_launch.folders.metrics import read_metrics

SAC = {"env": {"kind": "pendulum"}, "agent": {"kind": "sac"}}


def test_log_densities_equal_torchs_distributions_and_stay_finite():
    torch.manual_seed(0)
    mean, log_std = (
        torch.randn(50, 3).double(),
        torch.linspace(-7, 0.5, 50).double()[:, None].expand(50, 3),
    )
    action, log_probs = squashed_sample(torch.cat([mean, log_std], 1))
    reference = TransformedDistribution(Normal(mean, log_std.clamp(min=-5).exp()), TanhTransform())
    torch.testing.assert_close(log_probs, reference.log_prob(action), atol=1e-5, rtol=1e-5)

    extreme = torch.tensor([[100.0, -100, 9, 9]], requires_grad=True)
    log_probs = squashed_sample(extreme, torch.zeros(1, 2))[1]
    assert log_probs[0].tolist() == pytest.approx([200 - 2 - 0.918939 - 1.386294] * 2)
    assert torch.autograd.grad(log_probs.sum(), extreme)[0].tolist() == [[2, -2, 0, 0]]


def test_the_critics_loss_by_hand():
    with hucc.setup_training(tiny(**SAC)) as setup:
        losses = setup.learner.critic_loss(torch.tensor([[1.0, 5], [2, 0]]), torch.tensor([3.0, 2]))
    assert losses.tolist() == [[4, 9], [1, 4]]


@pytest.mark.parametrize("kind", ["mlp", "d2rl"])
def test_an_update_equals_a_plain_reference(kind):
    agent = {"kind": "sac", "temperature": 0.3, "polyak": 0.9, "temperature_lr": 0.01}
    model = {"kind": kind, "hidden": [16, 16]}
    config = unbounded(
        env=SAC["env"], agent=agent, model=model, optim={"max_grad_norm": None, "eps": 1}
    )
    with hucc.setup_training(config) as ours, hucc.setup_training(config) as theirs:
        fill(ours, 300)
        batch = Batch.of(ours.source.replay.sample(32))
        torch.manual_seed(0)
        ours.learn(ours.prefetcher.load(batch))
    data, pi, q = (
        {k: torch.tensor(v) for k, v in batch.data.items()},
        theirs.model["pi"],
        theirs.model["q"],
    )
    before = q.layers[0].weight.detach().clone()

    def soft_value(observation):
        mean, log_std = pi(observation).T[..., None]
        gaussian = Normal(mean, log_std.clamp(-5, 2).exp())
        raw = gaussian.rsample()
        log_prob = (gaussian.log_prob(raw) - torch.log(1 - raw.tanh() ** 2))[:, 0]
        first, second = q({"observation": observation, "action": raw.tanh()})[..., 0]
        return torch.minimum(first, second) - 0.3 * log_prob

    def minimise(loss, name):
        theirs.optimizers[name].zero_grad()
        loss.backward()
        theirs.optimizers[name].step()

    torch.manual_seed(0)
    target = data["reward"] + data["discount"] * soft_value(data["obs"][1]).detach()
    taken = q({"observation": data["obs"][0], "action": data["action"] / 2})[..., 0]
    minimise(((taken - target) ** 2 * torch.tensor(batch.weights)).mean(), "q")
    minimise(-soft_value(data["obs"][0]).mean(), "pi")
    torch.testing.assert_close(
        ours.model.state_dict(), theirs.model.state_dict(), atol=1e-7, rtol=1e-6
    )
    state = ours.learner.state_dict()
    torch.testing.assert_close(
        state["target"]["layers.0.weight"], 0.9 * before + 0.1 * q.layers[0].weight
    )
    assert state["log_temperatures"].item() == pytest.approx(
        np.log(0.3) - 0.01
    )  # it has entropy to spare


@pytest.mark.parametrize("inference", ["compiled", "torch"])
def test_actors_draw_uniformly_at_first_and_then_from_the_policy(inference):
    config = unbounded(
        env=SAC["env"],
        agent={"kind": "sac", "random_steps": 1600},
        model={"kind": "d2rl", "hidden": [8, 8, 8]},
        inference=inference,
    )
    with hucc.setup_training(config) as setup, torch.no_grad():
        fill(setup, 4000)
        items, now, _ = stored(setup.source.replay)
        mean, log_std = setup.model["pi"](torch.tensor(now)).T.numpy()
    early = items["_window"][:, 0] < 1600
    actions = items["action"][:, 0]
    assert stats.kstest(actions[early], stats.uniform(-2, 4).cdf).pvalue > 0.001
    noise = (np.arctanh(actions / 2) - mean) / np.exp(log_std)
    assert stats.kstest(noise[~early], "norm").pvalue > 0.001


def test_pendulum_is_learnt_as_gymnasium_scores_it(tmp_path):
    hucc.train(
        hucc.compose("experiment=pendulum_sac", "max_steps=1e4", "deterministic=true"), tmp_path
    )
    policy, envs = hucc.load_policy(tmp_path), gymnasium.make_vec("Pendulum-v1", 50)
    observation, total = envs.reset(seed=0)[0], 0
    for _ in range(200):
        observation, reward, *_ = envs.step(policy(observation))
        total += reward.mean()
    assert total > -200
    assert read_metrics(tmp_path)[-1]["train/entropy"] == pytest.approx(-1, abs=0.3)


def test_any_bounds_are_respected_and_learnt(tmp_path):
    config = tiny(
        env=toy_env("Aiming"),
        agent={"kind": "sac", "temperature": 0.01},
        max_steps=3000,
        replay={"samples_per_insert": 6},
    )
    assert hucc.train(config, tmp_path)["eval/return"] > -0.1  # doing nothing scores -0.25


def test_a_model_of_the_users_own_serves_as_twin_critics(tmp_path):
    config = tiny(**SAC, model={"q": {"kind": "toy_agent:JoiningConfig"}}, max_steps=500)
    hucc.train(config, tmp_path)
    first, second = hucc.load_policy(tmp_path).model["q"]
    assert not torch.equal(first.weight, second.weight)
