import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import tiny, toy_env
from small_agents import first_batch

import hucc
from hucc.agents.acting import policy_function
from hucc.agents.ppo import Ppo
from hucc.hydra_ext.composition import compose
from hucc.models.inference import Inference
from hucc.models.tree import build_model
from hucc_launch.folders.metrics import read_metrics

BOX = spaces.Box(np.float32([10, -np.inf, 0]), np.float32([30, np.inf, np.inf]))
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=5), [1, 0, 1]),
    "unequal": (spaces.MultiDiscrete([2, 3], start=[-1, 1]), [1, 1, 0, 1, 1]),
    "matrix": (spaces.MultiDiscrete([[2], [2]]), None),
    "binary": (spaces.MultiBinary(2), [1, 1, 0, 1]),
    "box": (BOX, None),
}


def reference_advantages(reward, terminated, truncated, value, next_value, gamma, lam):
    found, later = [], 0
    for step in reversed(range(len(reward))):
        error = reward[step] + (0 if terminated[step] else gamma * next_value[step]) - value[step]
        later = error + (0 if terminated[step] or truncated[step] else gamma * lam * later)
        found.append(later)
    return found[::-1]


@pytest.mark.parametrize("steps", [1, 2, 7, 64, 100])
def test_advantages_equal_a_plain_reference(steps):
    torch.manual_seed(steps)
    reward, value, next_value = torch.randn(3, steps, 5)
    terminated, truncated = torch.rand(2, steps, 5) < torch.tensor([0, 0.02, 0.1, 0.3, 1])
    rollout = {"reward": reward, "terminated": terminated, "truncated": truncated}
    found = hucc.advantages(rollout, value, next_value, 0.97, 0.9)
    for env in range(5):
        columns = (each[:, env].tolist() for each in (*rollout.values(), value, next_value))
        expected = reference_advantages(*columns, 0.97, 0.9)
        assert found[:, env].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mode", [None, "NextStep"])
def test_targets_bootstrap_from_the_true_next_observation(mode):
    """The env observes (tag, step) and pays the step's number. The value is 2 + step."""
    env = (
        toy_env("CountingVector", mode=mode) | {"vectorized": True} if mode else toy_env("Counting")
    )
    agent = {
        "kind": "ppo",
        "steps": 20,
        "gamma": 0.9,
        "gae_lambda": 0.8,
        "normalize_returns": False,
    }
    config = tiny(env=env, agent=agent, model={"hidden": []}, actors={"threads": 2})
    with hucc.setup_training(config) as setup:
        weights = {
            "layers.0.weight": torch.tensor([[0.0, 1]]),
            "layers.0.bias": torch.tensor([2.0]),
        }
        setup.model["actor_critic"]["v"].load_state_dict(weights)
        seen = []
        targets_of = setup.source.targets_of
        setup.source.targets_of = lambda rollout: seen.append(rollout) or targets_of(rollout)
        first_batch(setup)
        (rollout,), found = seen, targets_of(seen[0])["advantage"].numpy()
        rollout = {name: rows.numpy() for name, rows in rollout.items()}
    assert rollout["valid"].all() != bool(mode)
    for env in range(config.actors.envs):
        valid = rollout["valid"][:, env]
        tags, steps = rollout["obs"][0, valid, env].astype(int).T
        ends = steps + 1 == 1 + tags % 7
        columns = steps + 1, ends & (tags % 2 == 1), ends, 2 + steps, 3 + steps
        expected = reference_advantages(*columns, 0.9, 0.8)
        assert found[valid, env] == pytest.approx(expected, rel=1e-5)


def built(action, mask, **settings):
    config = tiny(agent={"kind": "ppo", "orthogonal_init": False} | settings)
    parts = {"x": spaces.Box(-9, 9, (2,))}
    seen = {"x": np.full((20_000, 2), 3, np.float32)}
    if mask:
        parts["action_mask"] = spaces.MultiBinary(len(mask))
        seen["action_mask"] = np.tile(np.int8(mask), (20_000, 1))
    torch.manual_seed(0)
    agent = Ppo(config.agent, hucc.Spaces(spaces.Dict(parts), action))
    return agent, build_model(config.model, agent.model_spaces()), seen


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize("engine", ["compiled", "torch"])
@torch.no_grad()
def test_actions_follow_torchs_distributions(kind, engine):
    action, mask = ACTIONS[kind]
    agent, model, seen = built(action, mask, initial_log_std=-0.3)
    observation = {name: torch.from_numpy(rows) for name, rows in seen.items()}
    if engine == "compiled":
        policy = policy_function(agent, Inference.of(model, 20_000), 0)
        drawn = {k: torch.from_numpy(v) for k, v in policy(agent.layout.flatten(seen)).items()}
    else:
        decision = agent.act(model, observation, {})
        drawn = {"action": decision.action, **decision.extras}
    assert all(action.contains(each) for each in drawn["action"].numpy()[:200])
    networks = model["actor_critic"]
    outputs = networks["pi"](observation)

    if kind == "box":
        normal, sample = torch.distributions.Normal(outputs, math.exp(-0.3)), drawn["unclipped"]
        log_prob, entropy = normal.log_prob(sample).sum(1), normal.entropy().sum(1)
        torch.testing.assert_close(sample.mean(0), outputs[0], atol=0.03, rtol=0)
        torch.testing.assert_close(sample.std(0), normal.scale[0], atol=0.03, rtol=0)
        first, second, third = sample.T
        given = [(20 + 10 * first).clamp(10, 30), second, third.clamp(min=0)]
        torch.testing.assert_close(drawn["action"], torch.stack(given, 1))
    else:
        logits = outputs + torch.tensor(mask or 1).log()
        sizes = {"discrete": [3], "unequal": [2, 3]}.get(kind, [2, 2])
        indices = (
            drawn["action"].view(20_000, -1) - torch.tensor(getattr(action, "start", 0)).flatten()
        )
        log_prob = entropy = 0
        for part, index in zip(logits.split(sizes, 1), indices.T.long(), strict=True):
            own = torch.distributions.Categorical(logits=part)
            log_prob, entropy = log_prob + own.log_prob(index), entropy + own.entropy()
            shares = index.bincount(minlength=part.shape[1]) / 20_000
            torch.testing.assert_close(shares, own.probs[0], atol=0.015, rtol=0)
    found = agent.distribution.evaluate(networks, outputs, observation, drawn)
    expected = log_prob, entropy, log_prob
    torch.testing.assert_close((*found, drawn["log_prob"]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_weights_start_orthogonal_with_the_usual_gains(shared):
    _, model, _ = built(spaces.Discrete(3), None, orthogonal_init=True, shared=shared)
    networks = model["actor_critic"]
    hidden, last = networks["pi"].layers[1], networks["pi"].layers[2].weight
    value = last[3:] if shared else networks["v"].layers[2].weight
    for weight, gain in ((hidden.weight, 2**0.5), (last[:3], 0.01), (value, 1)):
        torch.testing.assert_close(weight @ weight.T / gain**2, torch.eye(len(weight)))
    assert not hidden.bias.any()


def test_an_update_equals_a_plain_reference():
    optim = {"kind": "sgd", "lr": 1, "momentum": 0, "weight_decay": 0, "max_grad_norm": 0.05}
    with hucc.setup_training(tiny(agent={"kind": "ppo", "steps": 8}, optim=optim)) as setup:
        batch = setup.prefetcher.load(first_batch(setup))
        data, networks = batch.data, setup.model["actor_critic"]
        data["log_prob"] += torch.linspace(-0.5, 0.5, len(data["log_prob"]))
        policy = torch.distributions.Categorical(logits=networks["pi"](data["obs"][0]))
        ratio = (policy.log_prob(data["action"]) - data["log_prob"]).exp()
        advantage = (data["advantage"] - data["advantage"].mean()) / data["advantage"].std(False)
        objective = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        error = networks["v"](data["obs"][0])[:, 0] - data["return"]
        loss = (-objective + 0.25 * error**2 - 0.01 * policy.entropy()).mean()
        parameters = list(networks.parameters())
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters)])
        before = torch.nn.utils.parameters_to_vector(parameters)
        metrics = setup.learn(batch).metrics
        step = before - torch.nn.utils.parameters_to_vector(parameters)
    torch.testing.assert_close(step, 0.05 * gradient / gradient.norm(), atol=1e-6, rtol=1e-3)
    expected = {
        "loss": loss,
        "kl": (ratio - 1 - ratio.log()).mean(),
        "clip_share": ((ratio - 1).abs() > 0.2).float().mean(),
        "explained_variance": 1 - (data["return"] - data["value"]).var() / data["return"].var(),
    }
    torch.testing.assert_close({name: metrics[name] for name in expected}, expected)


def test_a_recurrent_learner_sees_the_probabilities_that_the_actors_did(tmp_path):
    """With episodes that end inside rollouts, and rollouts that end inside episodes."""
    agent = {"kind": "ppo", "steps": 7, "lstm_width": 8, "orthogonal_init": False}
    config = tiny(env={"kind": "memory", "delay": 3}, agent=agent, optim={"lr": 0}, max_steps=400)
    hucc.train(config, tmp_path)
    assert max(row.get("train/kl", 0) for row in read_metrics(tmp_path)) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ("env=gym env.id=toys:Matching-v0 max_steps=8000", 0.95),
        ("env=gym env.id=toys:Aiming-v0 max_steps=12000", -0.1),
        ("env=memory env.delay=5 agent.lstm_width=16 agent.steps=12 actors.envs_per_thread=32", 1),
    ],
)
def test_it_learns(tmp_path, settings, least):
    common = "agent=ppo optim.lr=5e-3 max_steps=40000 eval.interval=null eval.episodes=100"
    assert (
        hucc.train(hucc.compose(*f"{common} {settings}".split()), tmp_path)["eval/return"] >= least
    )
    assert "captured:" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize("agent", ["ppo", "dqn", "td3"])
def test_an_agents_defaults_are_the_same_from_a_dict_and_yield_to_a_choice(agent):
    assert hucc.compose(f"agent={agent}") == hucc.config.parse_config({"agent": {"kind": agent}})
    replay = [] if agent == "ppo" else ["replay=prioritized"]
    chosen = hucc.compose(f"agent={agent}", "model=cnn", "optim=sgd", *replay)
    plain = hucc.compose("model=cnn", "optim=sgd")
    assert (chosen.model, chosen.optim, chosen.replay) == (plain.model, plain.optim, plain.replay)


def test_the_atari_preset_has_the_settings_of_cleanrls_ppo_atari():
    config = compose("experiment=atari_ppo").to_dict()
    agent = {"epochs": 4, "minibatches": 4, "steps": 128, "clip": 0.1, "value_weight": 0.5}
    agent |= {"entropy_weight": 0.01, "gamma": 0.99, "gae_lambda": 0.95, "shared": True}
    assert {key: config["agent"][key] for key in agent} == agent
    assert config["actors"]["threads"] * config["actors"]["envs_per_thread"] == 8
    assert [config["optim"][key] for key in ("lr", "eps", "max_grad_norm")] == [2.5e-4, 1e-5, 0.5]
