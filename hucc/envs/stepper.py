"""Steps Gymnasium envs one after another, and writes the results to the core's buffers."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from hucc.core.spaces import Arrays, Layout
from hucc.envs.vector import Buffers


def store(columns: Arrays, rows: slice, flat: dict[str, Any]) -> None:
    for name, value in flat.items():
        target = columns[name][rows]
        if np.size(value) != target.size:  # NumPy would silently broadcast some wrong shapes
            raise ValueError(
                f"the env gave {name} the shape {np.shape(value)}, "
                f"but its observation space says {target.shape[1:]}"
            )
        target[...] = value


class Stepper:
    buffers: Buffers

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]], first_index: int = 0) -> None:
        self._envs = envs
        self._first_index = first_index
        self._layout = Layout(envs[0].observation_space)
        self._dtype = envs[0].action_space.dtype
        self._discrete = isinstance(envs[0].action_space, gymnasium.spaces.Discrete)

    def reset(self, seed: int) -> None:
        for row, env in enumerate(self._envs):
            own_seed = (seed + self._first_index + row) % 2**31  # some envs accept only 31 bits
            self._store(self.buffers.observation, row, env.reset(seed=own_seed)[0])

    def step(self) -> None:
        action, observation, final_observation, outcome = self.buffers
        rewards, terminals, timeouts = (outcome[k] for k in ("reward", "terminated", "truncated"))
        actions = action.tolist() if self._discrete else action.astype(self._dtype)
        for row, env in enumerate(self._envs):
            seen, rewards[row], terminals[row], timeouts[row], _ = env.step(actions[row])
            if terminals[row] or timeouts[row]:
                self._store(final_observation, row, seen)
                seen, _ = env.reset()
            self._store(observation, row, seen)

    def render(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _store(self, columns: Arrays, row: int, observation: Any) -> None:
        store(columns, slice(row, row + 1), self._layout.flatten(observation))
