import numpy as np
import pytest
import torch
from helpers import fill, stored, tiny, toy_env, unbounded
from toys import Counting

import hucc
from hucc.agents.parts.epsilon_greedy import EpsilonLadder


def vectorized(mode):
    return toy_env("CountingVector", mode=mode) | {"vectorized": True}


@pytest.mark.parametrize(
    ("n", "threads", "env", "inference"),
    [
        (1, 1, toy_env("Counting"), "compiled"),
        (3, 3, toy_env("Counting"), "compiled"),
        (3, 2, toy_env("Counting", workers=2), "torch"),
        (10, 1, toy_env("Counting"), "torch"),
        *((3, 2, vectorized(mode), "compiled") for mode in ("NextStep", "SameStep", "Disabled")),
        (1, 1, vectorized("NextStep") | {"wrappers": ["flatten"]}, "compiled"),
    ],
)
@pytest.mark.slow
def test_n_step_items_follow_the_formulas(n, threads, env, inference):
    gamma, alpha = 0.9, 0.6
    config = unbounded(
        env=env,
        agent={"n_step": n, "gamma": gamma},
        actors={"threads": threads, "envs_per_thread": 5},
        inference=inference,
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 1500)
        items, now, later = stored(setup.source.replay)
        steps = setup.source.actors.progress.steps
        episodes, total_return, total_length = setup.source.actors.progress.take_episodes()
        head = setup.agent.head
        with torch.no_grad():
            q_now, q_later = (
                head.q_values(setup.model["q"], torch.tensor(o)) for o in (now, later)
            )

    assert steps - n * 5 * threads <= len(now) <= steps  # every step becomes an item
    last = [t for tag, t in now.astype(int) + np.array([0, 1]) if t == Counting.length_of(tag)]
    assert (episodes, total_length) == (len(last), sum(last))
    assert total_return == sum(t * (t + 1) / 2 for t in last)
    timed_out = 0
    for i, (tag, t) in enumerate(now.astype(int)):
        assert t < Counting.length_of(tag)
        end = min(t + n, Counting.length_of(tag))
        terminated = end == Counting.length_of(tag) and tag % 2 == 1
        timed_out += end == Counting.length_of(tag) and not terminated
        reward = sum(gamma ** (k - t) * (k + 1) for k in range(t, end))
        discount = 0 if terminated else gamma ** (end - t)
        assert (items["reward"][i], items["discount"][i]) == pytest.approx((reward, discount))
        assert later[i].tolist() == [tag, t if terminated else end]  # never past a reset
        error = reward + discount * q_later[i].max() - q_now[i, items["action"][i]]
        assert items["_mass"][i] ** (1 / alpha) == pytest.approx(
            abs(float(error)), rel=1e-3, abs=1e-3
        )
    assert timed_out > 100


def test_each_observation_is_stored_once():
    with hucc.setup_training(unbounded()) as setup:
        fill(setup, 5000)
        assert setup.source.replay.steps.bounds() == (0, setup.source.actors.progress.steps)


def test_the_epsilon_ladder_by_hand():
    assert EpsilonLadder(0.4, 7).rungs(1).tolist() == pytest.approx([0.4])
    assert EpsilonLadder(0.4, 7).rungs(3).tolist() == pytest.approx([0.4, 0.4**4.5, 0.4**8])


def test_the_ladder_spans_all_threads():
    with hucc.setup_training(
        unbounded(actors={"threads": 2, "envs_per_thread": 4}, agent={"epsilon_spread": 7})
    ) as setup:
        while not all(a["begun"] for a in setup.source.actors.state_dict(paused=True)["actors"]):
            fill(setup, setup.source.replay.inserted + 100)
        actors = setup.source.actors.state_dict(paused=True)["actors"]
    epsilons = np.array([actor["state.epsilon"] for actor in actors])
    np.testing.assert_allclose(epsilons.T.ravel(), 0.4 ** np.arange(1, 9), rtol=1e-6)


def test_a_python_agent_carries_state_through_an_episode_and_stores_extras():
    config = unbounded(env=toy_env("Counting"), agent={"kind": "toy_agent:ClockConfig"})
    with hucc.setup_training(config.with_changes({"actors": {"threads": 2}})) as setup:
        fill(setup, 1000)
        items, now, _ = stored(setup.source.replay)
    np.testing.assert_array_equal(items["time"], now[:, 1])
    assert items["time"].max() == 6
    assert not items["training"].any()
    assert set(items["action"]) == {0, 1}


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("ratio", [0.5, 8])
def test_the_samples_per_insert_ratio_is_held(ratio, deterministic):
    config = unbounded(replay={"samples_per_insert": ratio}, deterministic=deterministic)
    with hucc.setup_training(config) as setup:
        fill(setup, 20_000)
        assert setup.source.replay.sampled / (setup.source.replay.inserted - 200) == pytest.approx(
            ratio, rel=0.02
        )


def test_no_batch_comes_before_the_warm_up():
    with hucc.setup_training(tiny(max_steps=150)) as setup:
        fill(setup, 100)
        setup.source.resume()
        assert setup.source.next_batch() is None
        assert setup.source.actors.progress.steps == 160  # and actors stop at the budget
