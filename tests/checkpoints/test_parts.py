"""Parts of earlier weights, and how a run that has a trained policy begins to act."""

import logging

import numpy as np
import pytest
import torch
from helpers import fill, stored, tiny, toy_env

import hucc
from hucc.checkpoints.migrations import with_random_start_of
from hucc.config import parse_config
from hucc.config.warm_start import Part

SAC = {"env": {"kind": "pendulum"}, "agent": {"kind": "sac"}}
PPO = {"agent": {"kind": "ppo", "steps": 20}}
CNN = {"env": toy_env("Pictures"), "model": {"kind": "cnn", "hidden": [8]}}
NORMALIZED = {"env": {"wrappers": ["normalize"]}}


def start(settings, source, parts=None, **changes):
    config = tiny(**settings).with_changes({"init_from": source, "init_parts": parts} | changes)
    return hucc.setup_training(config)


@pytest.fixture(scope="module")
def sac(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sac")
    hucc.train(tiny(**SAC, max_steps=400, seed=7).with_changes(NORMALIZED), folder)
    return folder


@pytest.mark.parametrize("part", ["pi", "q", "pi.layers.0", "pi.layers.2.bias"])
def test_a_part_is_taken_and_the_rest_is_as_in_a_fresh_run(sac, part):
    with hucc.setup_training(tiny(**SAC)) as fresh, start(SAC, sac, [part], **NORMALIZED) as warm:
        trained, untrained = hucc.load_policy(sac).model.state_dict(), fresh.model.state_dict()
        for name, weights in warm.model.state_dict().items():
            expected = trained if f"{name}.".startswith(f"{part}.") else untrained
            assert torch.equal(weights, expected[name]), name
        targets = warm.learner.target_critics.state_dict()
        torch.testing.assert_close(targets, warm.model["q"].state_dict())
        assert (warm.learner.temperature != fresh.learner.temperature) == (part == "pi")
        assert warm.config.agent.random_steps == (0 if part == "pi" else 1000)
        assert warm.wrapping.shared[0]["obs"][0, 0] >= 400


def test_the_log_says_what_is_taken_and_what_is_not(sac, caplog):
    with caplog.at_level(logging.INFO, "hucc"), start(SAC, sac, ["pi.layers.0"], **NORMALIZED):
        lines = [" ".join(line.split()) for line in caplog.messages]
    assert "taken pi.layers.0" in lines
    assert "afresh pi.layers.1, pi.layers.2, q" in lines
    assert "afresh learner.log_temperatures" in lines


def test_only_the_part_must_fit(sac):
    other_critics = {"q": {"hidden": [5], "activation": "tanh"}}
    start(SAC, sac, ["pi"], model=other_critics, **NORMALIZED).close()


@pytest.mark.parametrize(
    ("parts", "model", "message"),
    [
        (["p"], {}, r"has no p\. It has pi, pi.layers, pi.layers.0, .* q.layers.2\."),
        (["pi:actor"], {}, r"this run has no actor\. It has pi, "),
        (["pi"], {"hidden": [64, 9]}, r"\[64, 64\] there and \[9, 64\] here.* it: pi.layers.0, "),
        (["pi"], {"hidden": [64]}, r"pi.layers.1.weight is \[64, 64\] there and \[2, 64\] here"),
        (["pi.layers.0"], {"activation": "tanh"}, "Set model.activation=relu"),
        (["pi", "pi.layers.0"], {}, "only once"),
        (["learner.offset"], {}, "has no learner.offset. It has learner"),
        ([], {}, "at least 1"),
    ],
)
def test_a_part_that_is_missing_or_does_not_fit_is_refused(sac, parts, model, message):
    with pytest.raises(hucc.ConfigError, match=message):
        start(SAC, sac, parts, model=model, **NORMALIZED)


def test_parts_of_nothing_are_refused():
    with pytest.raises(hucc.ConfigError, match="init_parts: has no effect"):
        hucc.compose("init_parts=[q]")


def test_a_name_is_matched_whole():
    assert Part.parse("layers.1:a").renamed({"layers.1.w": 1, "layers.10.w": 2}) == {"a.w": 1}


def test_one_encoder_from_a_file_of_its_own_starts_two_networks(tmp_path):
    with hucc.setup_training(tiny(**CNN, seed=3)) as setup:
        torch.save(encoder := setup.model["q"].towers.state_dict(), tmp_path / "encoder.pt")
    parts = [":actor_critic.pi.towers", ":actor_critic.v.towers"]
    with start(CNN | PPO, tmp_path / "encoder.pt", parts) as setup:
        for name in ("pi", "v"):
            taken = setup.model["actor_critic"][name].towers.state_dict()
            torch.testing.assert_close(taken, encoder)


def test_the_scale_of_returns_goes_with_the_value_network(tmp_path):
    hucc.train(tiny(**PPO, max_steps=640), tmp_path)
    for part in ("pi", "v"):
        with start(PPO, tmp_path, [f"actor_critic.{part}"]) as setup:
            assert (setup.learner.inherited_state()["mean_square"] > 1) == (part == "v")
    unscaled = {"agent": {"normalize_returns": False}}
    start(PPO, tmp_path, ["actor_critic.pi"], **unscaled).close()
    with pytest.raises(hucc.ConfigError, match=r"Set agent\.normalize_returns=true"):
        start(PPO, tmp_path, ["actor_critic.v"], **unscaled)


@pytest.mark.parametrize("kind", ["sac", "td3", "dqn"])
def test_a_warm_policy_acts_from_the_first_step(tmp_path, kind):
    settings = {"agent": {"kind": kind}, "deterministic": True}
    settings["env"] = {"kind": "cartpole" if kind == "dqn" else "pendulum"}
    with hucc.setup_training(tiny(**settings)) as setup:
        weights = {name: torch.zeros_like(x) for name, x in setup.model.state_dict().items()}
    bias = weights["q.layers.2.bias" if kind == "dqn" else "pi.layers.2.bias"]
    bias[int(kind == "dqn")] = 9  # the highest action
    torch.save(weights, tmp_path / "w.pt")
    with start(settings, tmp_path / "w.pt") as setup:
        fill(setup, 100)
        items, *_ = stored(setup.source.replay)
    assert np.mean(items["action"] >= 1) > 0.9


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        ("experiment=catch_efficientzero", "random_steps", 0),
        ("experiment=catch_efficientzero init_parts=network.representation", "random_steps", 400),
        ("experiment=pointmass_pretrain", "random_steps", 0),
        ("agent=sac env=pendulum agent.random_steps=1000", "random_steps", 1000),
        ("agent=dqn", "epsilon", 0.05),
        ("agent=dqn init_parts=[q.layers.0]", "epsilon.values", [1, 0.05]),
        ("agent=dqn agent.epsilon.values=[0.5,0]", "epsilon.values", [0.5, 0]),
        ("agent=apex", "epsilon", 0.4),
    ],
)
def test_the_random_start_stays_only_if_it_is_asked_for_or_the_policy_is_fresh(
    overrides, key, expected
):
    config = hucc.compose("init_from=w.pt", *overrides.split())
    value = parse_config(config.to_dict()).to_dict()["agent"]
    for name in key.split("."):
        value = value[name]
    assert value == expected


def test_a_preset_that_sets_up_a_warm_start_means_its_random_steps(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\ndefaults: [pendulum_sac, _self_]\ninit_from: w.pt\n"
    (tmp_path / "experiment" / "a.yaml").write_text(text)
    (tmp_path / "experiment" / "b.yaml").write_text(text + "agent: {random_steps: 7}")
    configs = (hucc.compose(f"experiment={name}", config_dir=tmp_path) for name in "ab")
    assert [config.agent.random_steps for config in configs] == [0, 7]


@pytest.mark.parametrize("settings", [SAC, {"agent": {"kind": "dqn"}}])
def test_a_warm_start_of_the_release_resumes_with_its_random_start(settings):
    saved = tiny(**settings).to_dict() | {"init_from": "/w.pt"}
    del saved["init_parts"]
    today = tiny(**settings).with_changes({"init_from": "/w.pt"})
    assert today.conflicts_with(parse_config(saved))
    assert with_random_start_of(parse_config(saved), today, ()) == parse_config(saved)
    asked = "agent.random_steps", "agent.epsilon"
    assert with_random_start_of(parse_config(saved), today, asked) == today


def test_a_config_that_loses_its_warm_start_gets_its_random_start_back():
    warm = hucc.compose("experiment=catch_efficientzero", "init_from=w.pt")
    warm = warm.with_changes({"seed": 1})
    assert warm.agent.random_steps == 0
    for changes in ({"init_from": None}, {"init_parts": ["network.dynamics"]}):
        assert warm.with_changes(changes).agent.random_steps == 400
    asked = warm.with_overrides(["agent.random_steps=9"])
    assert asked.with_changes({"seed": 2}).agent.random_steps == 9
