"""The compiled envs, with their spaces."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from hucc import _native
from hucc.envs.vector import VectorEnv
from hucc.spaces import Spaces


def cartpole(size: int, max_episode_steps: int) -> VectorEnv:
    high = np.array([4.8, np.inf, np.radians(24), np.inf], np.float32)
    spaces = Spaces(Box(-high, high), Discrete(2))
    return VectorEnv(_native.CartPole(size, max_episode_steps), spaces)
