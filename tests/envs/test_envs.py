import gymnasium
import numpy as np
import pytest
from helpers import tiny, toy_env
from toys import Matching

import hucc
from hucc.core.spaces import Layout, describe_space, rebuild_space

PHYSICS = ("env.x", "env.x_dot", "env.theta", "env.theta_dot")


def test_cartpole_equals_gymnasiums_step_for_step():
    size, rng = 12, np.random.default_rng(0)
    ours, theirs = tiny().env.build(size), [gymnasium.make("CartPole-v1") for _ in range(size)]
    assert ours.spaces == (theirs[0].observation_space, theirs[0].action_space)

    def begin(row):
        theirs[row].reset()
        theirs[row].unwrapped.state = np.array([ours.native.state()[k][row] for k in PHYSICS])

    observation = ours.reset(seed=3)
    for row in range(size):
        begin(row)
    endings = set()
    for _ in range(1500):
        # From balancing to random, so that episodes end in every way.
        balancing = observation @ [0, 0, 1, 0.5] + np.arange(size) % 2 * 0.1 * observation[:, 1] > 0
        noisy = rng.random(size) < np.linspace(0, 1, size) ** 2
        actions = np.where(noisy, rng.integers(2, size=size), balancing)
        observation, reward, terminated, truncated, final = ours.step(actions)
        for row, env in enumerate(theirs):
            seen, *outcome, _ = env.step(actions[row])
            assert [reward[row], terminated[row], truncated[row]] == outcome
            ended = terminated[row] or truncated[row]
            np.testing.assert_array_equal((final if ended else observation)[row], seen, strict=True)
            if ended:
                endings.add("time" if truncated[row] else "x" if abs(seen[0]) > 2.4 else "angle")
                begin(row)
    assert endings == {"time", "x", "angle"}


def test_cartpole_starts_uniformly_within_gymnasiums_bounds():
    starts = tiny().env.build(20_000).reset(seed=0)
    quantiles = np.quantile(starts, [0, 0.25, 0.5, 0.75, 1], axis=0).T
    np.testing.assert_allclose(quantiles, [np.linspace(-0.05, 0.05, 5)] * 4, atol=0.002)


def test_cartpole_refuses_an_action_that_it_lacks():
    with pytest.raises(ValueError, match="actions are 0 and 1"):
        tiny().env.build(1).step(np.array([2]))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "Pendulum-v1", "toys:Matching-v0"])
def test_gym_envs_equal_gymnasiums_own_vector_env(name, workers):
    size, config = 5, {"kind": "gym", "id": name, "workers": workers, "max_episode_steps": 15}
    ours = tiny(env=config).env.build(size)
    theirs = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.make(name, max_episode_steps=15)] * size, autoreset_mode="SameStep"
    )
    layout = Layout(ours.spaces.observation)

    def assert_same(first, second, row=slice(None)):
        for field, values in layout.flatten(first).items():
            np.testing.assert_allclose(values[row], layout.flatten(second)[field], rtol=1e-6)

    seen = ours.reset(seed=7)
    assert_same(seen, theirs.reset(seed=7)[0])
    theirs.action_space.seed(0)
    for _ in range(40):
        actions = theirs.action_space.sample()
        if isinstance(seen, dict):
            actions = seen["action_mask"].argmax(1) + 5
        seen, reward, terminated, truncated, final = ours.step(actions)
        expected, *outcome, info = theirs.step(actions)
        assert_same(seen, expected)
        np.testing.assert_allclose([reward, terminated, truncated], outcome, rtol=1e-6)
        for row in np.flatnonzero(terminated | truncated):
            assert_same(final, info["final_obs"][row], row)
    ours.close()


def test_a_worker_makes_an_env_that_only_its_parent_registered():
    class Local(Matching):
        pass

    gymnasium.register("OnlyHere-v0", Local)
    envs = tiny(env={"kind": "gym", "id": "OnlyHere-v0", "workers": 1}).env.build(2)
    assert envs.reset(seed=0)["action_mask"].sum() == 4
    envs.close()


def test_wrappers_apply_in_order_to_train_and_eval_envs():
    wrappers = [
        {"kind": "ClipReward", "min_reward": 0, "max_reward": 0.25},
        {"kind": "gymnasium.wrappers:FrameStackObservation", "stack_size": 3},
    ]
    with hucc.setup_training(tiny(env=toy_env("Counting") | {"wrappers": wrappers})) as setup:
        for envs in (setup.envs[0], setup.eval_envs):
            assert envs.reset(seed=0).shape == (len(envs), 3, 2)
            assert set(envs.step(np.zeros(len(envs), int)).reward) == {1}
            assert set(envs.buffers.outcome["shaping"]) == {0.25 - 1}


def test_a_space_survives_its_description():
    space = Matching.observation_space
    assert rebuild_space(describe_space(space)) == space


def test_pendulum_equals_gymnasiums_step_for_step():
    size, rng = 4, np.random.default_rng(0)
    ours = tiny(env={"kind": "pendulum"}).env.build(size)
    theirs = [gymnasium.make("Pendulum-v1") for _ in range(size)]
    assert ours.spaces == (theirs[0].observation_space, theirs[0].action_space)
    ours.reset(seed=0)
    for step in range(400):
        for row, env in enumerate(theirs if step % 200 == 0 else ()):
            env.reset()
            env.unwrapped.state = np.array([ours.state[k][row] for k in PHYSICS[2:]])
        actions = rng.uniform(-3, 3, (size, 1)).astype(np.float32)
        observation, reward, terminated, truncated, final = ours.step(actions)
        for row, env in enumerate(theirs):
            seen, paid, *ended, _ = env.step(actions[row])
            assert [terminated[row], truncated[row]] == ended
            np.testing.assert_allclose((final if ended[1] else observation)[row], seen, atol=1e-6)
            assert reward[row] == pytest.approx(paid, rel=1e-6)


def test_the_point_mass_by_hand():
    env = {"kind": "pointmass", "walls": [[0.3, -9, 0.31, 9]], "target": [-9, 1, 9, 2]}
    envs = tiny(env=env).env.build(1)
    envs.reset(seed=0)
    envs.state["env.position"][:] = 0
    steps = [envs.step([[5, 1]]) for _ in range(12)]  # the force is clipped
    path = [step.observation["position"][0] for step in steps[:5]]
    along = [0.05, 0.125, 0.2125]  # at 1/2, 3/4 and 7/8 of the top speed
    expected = [*zip(along, along, strict=True), (0.2125, 0.30625), (0.2625, 0.403125)]
    np.testing.assert_allclose(path, expected, rtol=1e-5)
    assert [step.reward[0] for step in steps] == [0] * 10 + [1, 0]
    assert [step.terminated[0] for step in steps] == [0] * 10 + [1, 0]
    assert steps[10].final_observation["position"][0, 0] < 0.3
