"""Steps Gymnasium envs one after another, straight into the core's buffers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from hucc.errors import ConfigError
from hucc.spaces import Array, Arrays, Fields, Layout


class Buffers(NamedTuple):
    """A row an env."""

    action: Array
    observation: Arrays
    final_observation: Arrays
    outcome: Arrays  # reward, terminated and truncated

    def rows(self, rows: slice) -> "Buffers":
        groups = ({name: column[rows] for name, column in group.items()} for group in self[1:])
        return Buffers(self.action[rows], *groups)


def action_field(space: gymnasium.Space[Any]) -> Fields:
    fields = Layout(space, "action").fields
    if "action" not in fields:
        raise ConfigError(
            f"env: its actions are a {type(space).__name__}. Make them one array with a wrapper "
            "in env.wrappers."
        )
    return fields


class Stepper:
    buffers: Buffers  # set before the first call

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]], first_index: int = 0) -> None:
        self._envs = envs
        self._first_index = first_index
        self._layout = Layout(envs[0].observation_space)
        self._discrete = isinstance(envs[0].action_space, gymnasium.spaces.Discrete)

    def reset(self, seed: int) -> None:
        for row, env in enumerate(self._envs):
            own_seed = (seed + self._first_index + row) % 2**31  # some envs take no more bits
            self._store(self.buffers.observation, row, env.reset(seed=own_seed)[0])

    def step(self) -> None:
        action, observation, final_observation, outcome = self.buffers
        rewards, terminals, timeouts = (outcome[k] for k in ("reward", "terminated", "truncated"))
        actions = action.tolist() if self._discrete else action.copy()
        for row, env in enumerate(self._envs):
            seen, rewards[row], terminals[row], timeouts[row], _ = env.step(actions[row])
            if terminals[row] or timeouts[row]:
                self._store(final_observation, row, seen)
                seen, _ = env.reset()
            self._store(observation, row, seen)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _store(self, columns: Arrays, row: int, observation: Any) -> None:
        for name, value in self._layout.flatten(observation).items():
            column = columns[name]
            # NumPy would broadcast some wrong shapes without a word.
            if np.size(value) * len(column) != column.size:
                raise ValueError(
                    f"the env gave {name} the shape {np.shape(value)}, "
                    f"but its observation space says {column.shape[1:]}"
                )
            column[row : row + 1] = value
