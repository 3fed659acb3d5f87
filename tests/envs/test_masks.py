"""An action mask is obeyed wherever the env gives it, and no action is made up."""

import numpy as np
import pytest
from helpers import tiny
from unusual_envs import env_of

import hucc
from hucc.agents.dqn import Dqn, DqnConfig

AGENTS = [
    {"kind": "apex"},
    {"kind": "dqn"},
    {"kind": "r2d2", "length": 2, "burn_in": 0},
    {"kind": "ppo", "steps": 4, "minibatches": 1, "epochs": 1},
    {"kind": "efficientzero", "simulations": 2, "block": 5, "random_steps": 20},
]
MODES = "NextStep", "SameStep", "Disabled"
ENGINES = [({}, {}), ({"workers": 1}, {}), *(({"vectorized": True}, {"mode": m}) for m in MODES)]


def corridor(agent=AGENTS[0], settings=(), **args):
    config = tiny(
        env=env_of("Corridor", args=args, **dict(settings)),
        agent=agent,
        max_steps=64,
        actors={"envs_per_thread": 2},
        eval={"episodes": 2},
        learner={"graph": False},
    )
    replay = {"warmup": 8, "batch_size": 4, "samples_per_insert": 0.2}
    return config if agent["kind"] == "ppo" else config.with_changes({"replay": replay})


@pytest.mark.parametrize("inference", ["auto", "torch"])
@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent["kind"])
def test_every_agent_obeys_a_mask_in_the_info_with_no_key_set(agent, inference, tmp_path):
    config = corridor(agent, mask="info").with_changes({"inference": inference})
    assert hucc.train(config, tmp_path)["eval/return"] == 20
    seen = {"observation": np.zeros((3, 1)), "action_mask": np.eye(3)}
    assert hucc.load_policy(tmp_path)(seen).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="action_mask of row 1 allows no action"):
        hucc.load_policy(tmp_path)(seen | {"action_mask": np.diag([1, 0, 1])})


@pytest.mark.parametrize("mask", ["observation", "info"])
@pytest.mark.parametrize(("settings", "args"), ENGINES)
def test_only_a_last_observation_may_allow_nothing(settings, args, mask, tmp_path):
    config = corridor(settings=settings, mask=mask, **args)
    assert hucc.train(config, tmp_path / "fine")["eval/return"] == 20
    with pytest.raises(hucc.HuccError, match="action mask allows no action"):
        hucc.train(corridor(settings=settings, mask=mask, stuck_at=2, **args), tmp_path / "stuck")


def test_an_empty_mask_fails_an_evaluation_too(tmp_path):
    config = corridor(settings={"eval": {"args": {"stuck_at": 0}}}, mask="method")
    with pytest.raises(hucc.HuccError, match=r"evaluation failed.*mask allows no action"):
        hucc.train(config, tmp_path)


class Heedless(Dqn):
    def act(self, model, observation, state):
        return hucc.Decision(model["q"](observation).argmax(1) * 0)


class HeedlessConfig(DqnConfig):
    def build(self, spaces):
        return Heedless(self, spaces)


def test_an_agent_that_does_not_heed_the_mask_fails_even_if_the_env_forgives_it(tmp_path):
    agent = tiny(agent={"kind": "dqn"}).agent.to_dict() | {"kind": f"{__name__}:HeedlessConfig"}
    with pytest.raises(hucc.HuccError, match=r"it chose \[0\], which the env's action mask forb"):
        hucc.train(corridor(agent, mask="info", strict=False), tmp_path)


@pytest.mark.parametrize(("settings", "args"), ENGINES[::2])
def test_a_mask_that_reset_lacks_is_not_passed_over(settings, args, tmp_path):
    with pytest.raises(hucc.HuccError, match=r"env\.mask_from_info: the env gave info"):
        hucc.train(corridor(settings=settings, mask="late", strict=False, **args), tmp_path)


def test_a_wrapper_may_not_hide_the_mask():
    config = corridor(settings={"wrappers": ["FlattenObservation"]}, mask="observation")
    with pytest.raises(
        hucc.ConfigError, match=r"FlattenObservation removes .*action_mask.*flatten"
    ):
        hucc.setup_training(config)


def test_envpools_mask_is_obeyed():
    envs = tiny(env={"kind": "envpool", "id": "Play2048-v1"}).env.build(8)
    seen = envs.reset(0)
    for _ in range(20):
        masks = seen["action_mask"]
        assert masks.tolist() == [info["legal_action_mask"].tolist() for info in envs.infos]
        if not masks.all():
            break
        seen = envs.step(np.zeros(8, int)).observation
    with pytest.raises(hucc.HuccError, match="action mask forbids"):
        envs.step(masks.argmin(1))
