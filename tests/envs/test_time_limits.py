"""The limit that an env states is the length of its longest episodes."""

import contextlib

import numpy as np
import pytest
from helpers import tiny

from hucc.envs.wrappers.chain import WrapperStack

CAR = {"kind": "gym", "id": "MountainCar-v0"}


@pytest.mark.parametrize(
    ("env", "limit"),
    [
        ({"kind": "pendulum", "max_episode_steps": 7, "wrappers": ["normalize"]}, 7),
        ({"kind": "catch", "rows": 6}, 5),
        ({"kind": "memory", "delay": 3}, 4),
        (CAR, 200),
        (CAR | {"max_episode_steps": 9, "workers": 1}, 9),
        (CAR | {"wrappers": [{"kind": "TimeLimit", "max_episode_steps": 4}]}, 4),
        ({"kind": "gym", "id": "CartPole-v1", "vectorized": True, "max_episode_steps": 3}, 3),
        ({"kind": "envpool", "id": "MountainCar-v0"}, 200),
        ({"kind": "atari", "args": {"max_num_frames_per_episode": 41, "noop_max": 0}}, 11),
    ],
)
def test_an_episode_that_does_not_end_sooner_ends_at_the_limit(env, limit):
    config = tiny(env=env).env
    with contextlib.closing(config.build(1)) as bare:
        envs = WrapperStack(config.batch_wrappers, bare.spaces).wrap(bare, training=False)
        envs.reset(0)
        steps = [envs.step(np.zeros_like(envs.buffers.action)) for _ in range(limit)]
    ended = [bool(step.terminated[0] or step.truncated[0]) for step in steps]
    assert (envs.max_episode_steps, ended.index(True) + 1) == (limit, limit)


def test_an_env_that_states_no_limit_has_none():
    assert (
        tiny(env={"kind": "gym", "id": "toys:Counting-v0"}).env.build(1).max_episode_steps is None
    )
