"""A Gymnasium env: fetch the key from one corner of a room, and carry it to the door in another."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class KeyDoor(gymnasium.Env[Any, Any]):
    def __init__(self, side: int = 5) -> None:
        self.side = side
        self.observation_space = spaces.MultiDiscrete([side, side, 2])  # x, y, has the key
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.has_key = self.np_random.integers(self.side, size=2), False
        return np.append(self.place, self.has_key), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.place = (self.place + MOVES[action]).clip(0, self.side - 1)
        self.has_key |= not self.place.any()
        is_out = self.has_key and bool((self.place == self.side - 1).all())
        return np.append(self.place, self.has_key), float(is_out), is_out, False, {}


gymnasium.register("KeyDoor-v0", "key_door:KeyDoor", max_episode_steps=100)
