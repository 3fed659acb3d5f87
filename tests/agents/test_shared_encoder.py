"""The encoder that the policy and the critics of SAC, TD3 and XQC share."""

import copy
import math
import re

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import ROOT, tiny
from small_agents import AGENTS, assert_captured_updates_agree
from toys import Pointing

import hucc
from hucc.agents.acting import policy_function
from hucc.agents.sac import SacLearner
from hucc.agents.td3 import Td3Learner
from hucc.models.inference import Inference
from hucc.training.prefetcher import DeviceBatch

PIXELS = AGENTS["encoder"]
BATCH, RATE, POLYAK = 8, 0.1, 0.75


def with_agent(**agent):
    return PIXELS | {"agent": {"kind": "sac", "encoder_width": 6, "random_steps": 50} | agent}


def made_up_batch(rows):
    data = {
        "obs": torch.randint(256, (2, rows, 1, 8, 8), dtype=torch.uint8),
        "action": torch.rand(rows, 1) * 2 - 1,
        "reward": torch.randn(rows),
        "discount": torch.rand(rows),
    }
    return DeviceBatch(data, torch.ones(rows), np.arange(rows))


def descend(module, gradients):
    with torch.no_grad():
        for parameter, gradient in zip(module.parameters(), gradients, strict=True):
            parameter -= RATE * gradient


def gradients_of(loss, module):
    return torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)


def plain_td3_update(model, target, data, trained_by):
    """Two steps of the critics, and one of the policy, by SGD and without target noise."""
    encoder, pi, q = model["encoder"], model["pi"], model["q"]
    summed = []
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        now, later = data["obs"][:, rows]
        with torch.no_grad():
            later = target["encoder"](later)
            value = target["q"]({"observation": later, "action": target["pi"](later).tanh()})
            goal = data["reward"][rows] + data["discount"][rows] * value.amin(0)[:, 0]
        features = encoder(now)
        loss = (q({"observation": features, "action": data["action"][rows]})[..., 0] - goal) ** 2
        to_q, to_encoder = gradients_of(loss.mean(), q), gradients_of(loss.mean(), encoder)
        descend(q, to_q)
        if trained_by == "critics":
            descend(encoder, to_encoder)
        summed += [to_encoder] if trained_by == "both" else []
    loss = -q({"observation": features.detach(), "action": pi(features).tanh()})[0].mean()
    summed += [gradients_of(loss, encoder)] if trained_by in ("policy", "both") else []
    descend(pi, gradients_of(loss, pi))
    for gradients in summed:
        descend(encoder, gradients)
    with torch.no_grad():
        for slow, online in zip(target.parameters(), model.parameters(), strict=True):
            slow.copy_(POLYAK * slow + (1 - POLYAK) * online)


def td3_setup(**agent):
    settings = with_agent(kind="td3", target_noise=0, polyak=POLYAK, **agent)
    optim = {"kind": "sgd", "lr": RATE, "momentum": 0, "weight_decay": 0, "max_grad_norm": None}
    return hucc.setup_training(tiny(**settings, optim=optim))


@pytest.mark.parametrize("trained_by", ["critics", "policy", "both", "none"])
def test_updates_agree_with_a_plain_reference(trained_by):
    with td3_setup(encoder_loss=trained_by) as setup:
        first, model, target = (copy.deepcopy(setup.model) for _ in range(3))
        for number in range(3):
            setup.learn(batch := made_up_batch(2 * BATCH), number)
            plain_td3_update(model, target, batch.data, trained_by)
        torch.testing.assert_close(setup.model.state_dict(), model.state_dict())
        slow = setup.learner.target_encoder.state_dict()
        torch.testing.assert_close(slow, target["encoder"].state_dict())
    is_unchanged = torch.equal(first["encoder"].norm.weight, model["encoder"].norm.weight)
    assert is_unchanged == (trained_by == "none")


@pytest.mark.parametrize("trained_by", ["critics", "policy", "both"])
@pytest.mark.parametrize("kind", ["sac", "td3", "xqc"])
def test_an_update_encodes_each_observation_once(kind, trained_by):
    settings = with_agent(kind=kind, encoder_loss=trained_by, gamma=0.9, policy_delay=2)
    with hucc.setup_training(tiny(**settings)) as setup:
        rows, learner = [], setup.learner
        for encoder in (setup.model["encoder"], learner.target_encoder):
            encoder.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
        setup.learn(made_up_batch(2 * BATCH), 0)
    assert sum(rows) == 2 * 2 * BATCH


class Shrinking(Td3Learner):
    def fit_critics(self, data, weights):
        features = self.model["encoder"](self.agent.layout.at(data, 0))
        self.minimize(features.square(), "encoder")
        return super().fit_critics(data, weights)


def test_a_loss_of_ones_own_is_all_that_trains_it_with_none():
    with td3_setup(encoder_loss="none", learner=f"{__name__}:Shrinking") as setup:
        encoder = copy.deepcopy(setup.model["encoder"])
        setup.learn(batch := made_up_batch(2 * BATCH), 0)
        for now in (batch.data["obs"][0, 0::2], batch.data["obs"][0, 1::2]):
            descend(encoder, gradients_of(encoder(now).square().mean(), encoder))
        torch.testing.assert_close(setup.model["encoder"].state_dict(), encoder.state_dict())


class Unencoded(SacLearner):
    def critic_target(self, data):
        return self.sample_action(self.agent.layout.at(data, 1))[1]


class OnlyPolicy(SacLearner):
    def update(self, data, weights):
        self.fit_policy(data)
        return hucc.Update({})


@pytest.mark.parametrize(
    ("name", "remedy"), [("Unencoded", "self.observation"), ("OnlyPolicy", "fit_critics")]
)
def test_a_variant_that_skips_the_encoder_or_its_training_is_refused(name, remedy):
    config = tiny(**with_agent(learner=f"{__name__}:{name}"))
    with hucc.setup_training(config) as setup, pytest.raises(hucc.ConfigError, match=remedy):
        setup.learn(made_up_batch(BATCH), 0)


def test_the_manuals_variant_is_captured_with_augmented_images(monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sac.md").read_text(), re.DOTALL)
    code = next(each for each in blocks if "Reconstructing" in each)
    exec(code, names := {"math": math, "SacLearner": SacLearner})
    monkeypatch.setitem(globals(), "Reconstructing", names["Reconstructing"])
    agent = {"learner": f"{__name__}:Reconstructing", "augment": {"shift": 1}}
    assert_captured_updates_agree(with_agent(encoder_loss="both", **agent), 5)


@pytest.mark.parametrize(
    "agent",
    [
        {"kind": "td3", "encoder_loss": "both"},
        {"kind": "sac", "encoder_loss": "policy"},
        {"kind": "xqc", "gamma": 0.9, "atoms": 11},
    ],
    ids=lambda agent: agent["kind"],
)
def test_its_updates_are_captured(agent):
    assert_captured_updates_agree(with_agent(**agent), 5)


def test_only_the_encoder_has_convolutions_and_each_network_has_its_own_settings():
    changes = {"model": {"q": {"hidden": [5]}}, "optim": {"encoder": {"lr": 0.125}}}
    with hucc.setup_training(tiny(**PIXELS).with_changes(changes)) as setup:
        shown = {name: repr(network) for name, network in setup.model.items()}
        assert setup.optimizers["encoder"].param_groups[0]["lr"] == 0.125
    assert shown["encoder"].startswith("Cnn(")
    assert shown["encoder"].endswith("6) > LayerNorm > tanh")
    assert (shown["pi"], shown["q"]) == ("Mlp(6 > 16 > 2, relu)", "2 x Mlp(7 > 5 > 1, relu)")


def test_actors_run_a_record_of_the_encoder_and_the_policy():
    settings = with_agent(kind="td3", noise=0, random_steps=0)
    with hucc.setup_training(tiny(**settings, inference="compiled")) as setup:
        pictures, model = made_up_batch(20).data["obs"][0], setup.model
        policy = policy_function(setup.agent, Inference.of(model, 20, "compiled"), 0)
        expected = model["pi"](model["encoder"](pictures)).tanh().detach()
        np.testing.assert_allclose(policy({"obs": pictures.numpy()})["action"], expected, atol=1e-5)


def test_a_reset_restarts_the_encoder_and_its_target_alone():
    with hucc.setup_training(tiny(**PIXELS)) as setup:
        setup.learn(made_up_batch(BATCH), 0)
        before = copy.deepcopy(setup.model)
        setup.learner.reset("encoder")
        encoder, slow = setup.model["encoder"], setup.learner.target_encoder
        assert (encoder.norm.weight == 1).all()
        assert (before["encoder"].norm.weight != 1).any()
        torch.testing.assert_close(slow.state_dict(), encoder.state_dict())
        torch.testing.assert_close(setup.model["q"].state_dict(), before["q"].state_dict())


class Resetting(SacLearner):
    capturable = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.every(10, lambda: self.reset("encoder"))


def test_a_run_resumes_bit_for_bit(tmp_path):
    settings = with_agent(encoder_loss="both", learner=f"{__name__}:Resetting")
    settings |= {"env": {"kind": "pendulum"}, "model": {"hidden": [8]}}  # its state can be saved
    config = tiny(**settings, deterministic=True, learner={"graph": True}, max_steps=640)
    hucc.train(config, tmp_path / "whole")
    hucc.train(config.with_changes({"max_steps": 400}), tmp_path / "parts")
    hucc.train(config, tmp_path / "parts")
    weights = (hucc.load_policy(tmp_path / name).model.state_dict() for name in ("whole", "parts"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_it_learns_from_pixels_and_another_run_can_take_it(tmp_path):
    replay = {"samples_per_insert": 16}
    config = tiny(**with_agent(), replay=replay, max_steps=1500, deterministic=True)
    hucc.train(config, tmp_path)
    policy, env, rewards = hucc.load_policy(tmp_path), Pointing(), []
    for seed in range(100):
        rewards.append(env.step(policy(env.reset(seed=seed)[0][None])[0])[1])
    assert np.mean(rewards) > -0.15

    later = tiny(**with_agent(kind="td3"), init_from=str(tmp_path), init_parts=["encoder"])
    with hucc.setup_training(later) as setup:
        for encoder in (setup.model["encoder"], setup.learner.target_encoder):
            torch.testing.assert_close(encoder.state_dict(), policy.model["encoder"].state_dict())


@pytest.mark.parametrize(
    ("overrides", "fault"),
    [
        ("agent=sac env=pendulum agent.encoder_loss=both", "agent.encoder_width is null"),
        ("experiment=pointmass_pretrain agent.encoder_width=8", "can have no encoder"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, fault):
    with pytest.raises(hucc.ConfigError, match=fault):
        hucc.setup_training(hucc.compose(*overrides.split()))


class Predicting(Td3Learner):
    capturable = True
    names, is_direct = ("encoder", "head"), False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.add_network("head", Box(-1, 1, (7,)), 1)

    def fit_critics(self, data, weights):
        priorities = super().fit_critics(data, weights)
        if self.is_direct:
            features = self.model["encoder"](self.agent.layout.at(data, 0))
        else:
            features = self.observation(data, 0)
        first = features.detach() if self.is_direct else features
        self.minimize(self.head(torch.cat([first, data["action"]], 1)), "head")
        self.minimize(self.head(torch.cat([features, data["action"]], 1)).square(), *self.names)
        return priorities


def predicting(encoder_loss="none", **arguments):
    own = {"learner": f"{__name__}:Predicting", "learner_args": arguments}
    return with_agent(kind="td3", encoder_loss=encoder_loss, **own)


@pytest.mark.parametrize("encoder_loss", ["none", "critics", "both"])
def test_a_variants_own_loss_trains_it_through_its_features(encoder_loss):
    batch, states = made_up_batch(2 * BATCH), []
    for is_direct in (False, True):
        config = tiny(**predicting(encoder_loss, is_direct=is_direct), optim={"kind": "sgd"})
        with hucc.setup_training(config) as setup:
            torch.manual_seed(0)
            setup.learn(batch)
        assert setup.model["encoder"].norm.bias.any()
        assert repr(setup.learner.head).startswith("Mlp(7")
        states.append(setup.model.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=1e-9)


def test_a_named_network_without_a_gradient_is_refused():
    config, refusal = tiny(**predicting(names=["head", "pi"])), "gives pi no gradient"
    with hucc.setup_training(config) as setup, pytest.raises(hucc.ConfigError, match=refusal):
        setup.learn(made_up_batch(2 * BATCH))


def test_a_models_error_names_its_network():
    config = tiny(**with_agent())
    with pytest.raises(hucc.ConfigError, match=r"finds no image.*network model\.encoder,"):
        hucc.setup_training(config.with_changes({"env": {"kind": "pendulum"}}))
