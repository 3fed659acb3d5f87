"""Every kind of action space, and masks of legal actions."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import tiny
from unusual_envs import ALL_KINDS, env_of

import hucc
from hucc.config.compatibility import build_agent
from hucc.core.action_spaces import flat_masks
from hucc.core.errors import ActorError
from hucc.core.spaces import Spaces

DISCRETE, BOXES = "int discrete multi binary", "float open wide int"
SMALL = {
    "ppo": {"steps": 8, "minibatches": 1, "epochs": 1},
    "r2d2": {"length": 2, "burn_in": 0},
    "sac": {"random_steps": 20},
    "td3": {"random_steps": 20},
}
CASES = [("ppo", ALL_KINDS)] * 4 + [(name, BOXES) for name in ("sac", "td3")]
CASES += [(name, DISCRETE) for name in ("apex", "dqn", "r2d2")]


@pytest.mark.parametrize("number", range(2 * len(CASES)))
def test_random_nested_spaces_train_save_and_load(number, tmp_path):
    agent, kinds = CASES[number % len(CASES)]
    config = tiny(
        env=env_of("Nested", args={"number": number, "kinds": kinds}),
        agent={"kind": agent, **SMALL.get(agent, {})},
        max_steps=64,
        actors={"envs_per_thread": 2},
        replay={"warmup": 16, "batch_size": 8, "samples_per_insert": 0.5},
        eval={"episodes": 2},
        learner={"graph": False},
    )
    with hucc.setup_training(config) as setup:
        hucc.train(setup, tmp_path)
        weights = setup.model.state_dict()
    policy = hucc.load_policy(tmp_path)
    assert all(w.equal(weights[name]) for name, w in policy.model.state_dict().items())
    envs = gymnasium.make_vec(config.env.id, 3, "sync", **config.env.args)
    actions = policy(envs.reset(seed=0)[0])
    assert envs.action_space.contains(actions)
    envs.step(actions)


@pytest.mark.parametrize(
    ("agent", "mask", "more"),
    [
        ("ppo", "info", {"args": {"steers": True}}),
        ("ppo", "observation", {}),
        ("apex", "method", {"workers": 1}),
        ("apex", "info", {"vectorized": True, "args": {"mode": "SameStep"}}),
    ],
)
def test_each_part_of_an_action_is_learnt_and_a_mask_is_obeyed(agent, mask, more, tmp_path):
    env = env_of("Controls", **more)
    env["args"] = more.get("args", {}) | {"mask": mask}
    settings = {"kind": agent} | ({"steps": 8, "minibatches": 1} if agent == "ppo" else {})
    config = tiny(env=env, agent=settings, optim={"lr": 5e-3}, max_steps=2500, deterministic=True)
    config = config.with_changes({"eval": {"interval": None, "episodes": 20}})
    if "steers" in env["args"]:
        config = config.with_changes({"max_steps": 8000})
    assert hucc.train(config, tmp_path)["eval/return"] > 2.8


@pytest.mark.parametrize("mask", ["info", "method"])
def test_a_mask_is_ignored_on_request(mask, tmp_path):
    with pytest.raises(ActorError, match="an illegal action"):
        hucc.train(
            tiny(env=env_of("Controls", args={"mask": mask}, mask_from_info=False)), tmp_path
        )


def test_a_mask_that_is_asked_for_must_be_there(tmp_path):
    env = env_of("Controls", args={"mask": "none"}, mask_from_info=True)
    with pytest.raises(ActorError, match=r"env.mask_from_info: the env gave no info"):
        hucc.train(tiny(env=env), tmp_path)


def test_a_joint_action_is_legal_if_each_of_its_elements_is():
    observation = Dict(x=Box(0, 1), action_mask=Tuple((MultiBinary(2), Box(0, 1, (3,), int))))
    action = MultiDiscrete([2, 3], start=[5, -1])
    _, wrapping = build_agent(tiny(), Spaces(observation, action))
    chain = wrapping.chain(1, training=False)
    every = list(itertools.product([5, 6], [-1, 0, 1]))
    assert list(map(tuple, chain.action(np.arange(6)))) == every
    seen = {"obs.x": np.zeros((1, 1)), "obs.action_mask": np.zeros((1, 6))}
    given = {"obs.action_mask.0": np.array([[0, 1]]), "obs.action_mask.1": np.array([[1, 0, 1]])}
    chain.begin(given | {"obs.x": np.zeros((1, 1))}, np.array([0]), seen)
    assert [every[i] for i in np.flatnonzero(seen["obs.action_mask"])] == [(6, -1), (6, 1)]


@pytest.mark.parametrize(
    ("mask", "fault"),
    [
        ([0, 2], "has 2 elements, and the actions Discrete.3. need 3"),
        ([0, -np.inf, 0], "holds the value -inf"),
        ({"move": [1, 1, 1]}, "has the key 'move'"),
    ],
)
def test_a_mask_without_one_clear_meaning_is_refused(mask, fault):
    with pytest.raises(hucc.ConfigError, match=fault):
        flat_masks(mask, Discrete(3), 1, 3)


def test_q_learning_states_its_limit():
    def build(sizes):
        return build_agent(tiny(), Spaces(Box(0, 1), MultiDiscrete(sizes)))[0]

    assert build([64, 64]).spaces.action == Discrete(4096)
    with pytest.raises(hucc.ConfigError, match=r"at most 4,096 .* not 4,160.*agents: agent=ppo\.$"):
        build([64, 65])


@pytest.mark.parametrize("agent", [{"kind": "apex"}, {"kind": "ppo"}, {"kind": "r2d2", "team": 0}])
def test_no_single_agent_gets_both_hands_of_hanabi(agent):
    with pytest.raises(hucc.ConfigError, match=r"not a team.*: agent=r2d2\.|always a team"):
        hucc.setup_training(tiny(env={"kind": "tiny_hanabi"}, agent=agent))


def test_each_part_of_a_mask_must_fit_its_part_of_the_action():
    action = gymnasium.spaces.Dict(a=gymnasium.spaces.Discrete(2), z=gymnasium.spaces.Discrete(3))
    assert flat_masks({"z": [0, 1, 0]}, action, 1, 5).tolist() == [[1, 1, 0, 1, 0]]
    with pytest.raises(hucc.ConfigError, match=r"has 3 elements, .*Discrete\(2\) need 2"):
        flat_masks({"a": [1, 1, 0], "z": [0, 1]}, action, 1, 5)
    with pytest.raises(hucc.ConfigError, match="has 3 elements"):
        flat_masks(([1, 1, 0], [0, 1]), gymnasium.spaces.MultiDiscrete([2, 3]), 1, 5)


def test_a_saved_policy_takes_the_mask_as_the_env_gives_it(tmp_path):
    env = env_of("Controls", mask_from_info=True)
    hucc.train(tiny(env=env, max_steps=300), tmp_path)
    seen, info = gymnasium.make_vec(env["id"], 20, "sync").reset(seed=0)
    legal = info["action_mask"]["gear"]
    gears = hucc.load_policy(tmp_path)({"observation": seen, "action_mask": {"gear": legal}})[
        "gear"
    ]
    assert legal[range(20), gears - 1].all()
