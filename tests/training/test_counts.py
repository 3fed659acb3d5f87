import math
from collections import Counter

import numpy as np
import pytest
from helpers import fill, same_weights, stored, tiny, toy_env, unbounded

import hucc
from hucc.training.experience.state_counts import StateCounter
from hucc_launch.folders.metrics import read_metrics

SIZES = (999931, 999953, 999959, 999961, 999979, 999983)


def test_counts_and_bonuses_equal_a_plain_reference():
    envs = tiny(env={"kind": "gym", "id": "CliffWalking-v1", "max_episode_steps": 9}).env.build(20)
    counter = StateCounter(envs.spaces, seed=0, bonus=2)
    counter.attach(envs)
    projection = counter.state_dict()["projection"]["hash.weight"]
    tables, states, rng = {size: Counter() for size in SIZES}, set(), np.random.default_rng(0)
    envs.reset(seed=0)
    for _ in range(30):
        step = envs.step(rng.integers(4, size=20))
        reached = np.where(
            step.terminated | step.truncated, step.final_observation, step.observation
        )
        for state, bonus in zip(reached, envs.buffers.outcome["shaping"], strict=True):
            code = sum((1 if x > 0 else -1) * 2**j for j, x in enumerate(projection[:, state]))
            for size, table in tables.items():
                table[code % size] += 1  # once for each, even within a batch
            assert bonus == pytest.approx(
                2 / math.sqrt(min(t[code % s] for s, t in tables.items()))
            )
            states.add(state)
    assert counter.distinct() == len(states) > 10
    saved = counter.state_dict()[str(SIZES[0])]
    assert dict(zip(saved["buckets"], saved["counts"], strict=True)) == tables[SIZES[0]]


@pytest.mark.parametrize(("key", "hashed"), [("bit", True), ("_bit", False), ("time", False)])
def test_side_channels_and_time_are_not_hashed(key, hashed):
    """What is left is one number, which is above the middle of its range or below."""
    with hucc.setup_training(
        unbounded(env=toy_env("Secretive", key=key), dump_state_counts=1)
    ) as setup:
        fill(setup, 500)
        found = setup.state_counter.distinct()
    assert found > 2 if hashed else found == 2


def test_the_bonus_reaches_the_learner_and_not_the_logs():
    with hucc.setup_training(unbounded(state_count_bonus=0.5, agent={"n_step": 1})) as setup:
        fill(setup, 2000)
        rewards = stored(setup.source.replay)[0]["reward"]
        _, total_return, total_length = setup.source.actors.progress.take_episodes()
    assert 1 < rewards.min() < rewards.max() == 1.5
    assert total_return == total_length


def test_counts_are_logged_and_survive_a_resume(tmp_path):
    config = tiny(
        deterministic=True, dump_state_counts=400, state_count_bonus=0.1, log={"interval": 1000}
    )
    hucc.train(config, tmp_path / "whole")
    for steps in (1000, 2000):
        hucc.train(config.with_changes({"max_steps": steps}), tmp_path / "pieces")
    whole, pieces = (
        {row["step"]: row[key] for row in read_metrics(tmp_path / name) if key in row}
        for name, key in (("whole", "train/distinct_states"), ("pieces", "train/distinct_states"))
    )
    assert list(whole) == [400, 800, 1200, 1600, 2000]
    assert whole == pieces
    assert 10 < whole[400] < whole[2000] < 2000
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")


def test_states_far_from_the_origin_are_told_apart():
    with hucc.setup_training(
        unbounded(env={"kind": "gym", "id": "MountainCar-v0"}, dump_state_counts=1)
    ) as setup:
        fill(setup, 2000)
        assert setup.state_counter.distinct() > 10
