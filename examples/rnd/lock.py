"""A combination lock, whose only reward comes after `length` right digits in a row."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Lock(gymnasium.Env[Any, Any]):
    """A wrong digit leads back to the start. It shows the count of right ones, one-hot."""

    def __init__(self, length: int = 20) -> None:
        self.code, self.position = np.random.default_rng(0).integers(2, size=length), 0
        self.observations = np.eye(length + 1, dtype=np.float32)
        self.observation_space, self.action_space = Box(0, 1, (length + 1,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0
        return self.observations[0], {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position = self.position + 1 if action == self.code[self.position] else 0
        is_open = self.position == len(self.code)
        return self.observations[self.position], float(is_open), is_open, False, {}


gymnasium.register("Lock-v0", f"{__name__}:Lock", max_episode_steps=100)
