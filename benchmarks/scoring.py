"""Scores a policy in Gymnasium. This module does not import hucc, so that peers can use it."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np


def score(policy: Callable[[Any], Any], env_id: str, episodes: int, seed: int) -> float:
    """Returns the mean return of `episodes` parallel episodes, each truncated at 1,000 steps."""
    envs = gymnasium.make_vec(env_id, episodes, vectorization_mode="sync")
    observation, _ = envs.reset(seed=seed)
    playing, total = np.ones(episodes, bool), np.zeros(episodes)
    for _ in range(1000):
        observation, reward, terminated, truncated, _ = envs.step(policy(observation))
        total += reward * playing
        playing &= ~(terminated | truncated)
        if not playing.any():
            break
    return float(total.mean())
