"""Steps envs that have Gymnasium's vector interface, in any of its autoreset modes."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from hucc.core.spaces import Array, Arrays, Layout, Spaces
from hucc.envs.stepper import store
from hucc.envs.vector import Buffers

_ALL = slice(None)


class VectorStepper:
    buffers: Buffers

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self.envs = envs
        self.spaces = Spaces(envs.single_observation_space, envs.single_action_space)
        self.info: dict[str, Any] = {}  # from the last reset or step
        # Read the mode immediately, because ale-py keeps it in a dict that all its envs share.
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._layout = Layout(self.spaces.observation)
        self._ended = np.zeros(envs.num_envs, bool)

    def reset(self, seed: int) -> None:
        self._begin(*self.envs.reset(seed=self.seed_of(seed)))

    def seed_of(self, seed: int) -> int:
        """Reduces the seed so that it fits in 31 bits after each env has added its index.

        Some envs do not accept larger seeds.
        """
        return seed % (2**31 - self.envs.num_envs)

    def step(self) -> None:
        action, observation, final_observation, outcome = self.buffers
        seen, *results, self.info = self.envs.step(action.astype(self.spaces.action.dtype))
        outcome["reward"][:], outcome["terminated"][:], outcome["truncated"][:] = results
        store(observation, _ALL, self._layout.flatten(seen))
        if self._mode is AutoresetMode.NEXT_STEP:
            outcome["idle"][:] = self._ended
        self._ended = ended = outcome["terminated"] | outcome["truncated"]
        if not ended.any():
            return
        if self._mode is AutoresetMode.SAME_STEP:
            self._store_final(self.info["final_obs"], ended)
            return
        _copy_rows(observation, final_observation, ended)
        if self._mode is AutoresetMode.DISABLED:
            first, _ = self.envs.reset(options={"reset_mask": ended.copy()})
            _copy_rows(self._layout.flatten(first), observation, ended)

    def render(self) -> Any:
        pictures = self.envs.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.envs.close()

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        self.info, self._ended = info, np.zeros_like(self._ended)
        store(self.buffers.observation, _ALL, self._layout.flatten(observation))

    def _store_final(self, final: Any, ended: Array) -> None:
        """Stores `final`, which is either a normal batch or an object array of observations."""
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            _copy_rows(self._layout.flatten(final), self.buffers.final_observation, ended)
            return
        for row in np.flatnonzero(ended):
            flat = self._layout.flatten(final[row])
            store(self.buffers.final_observation, slice(row, row + 1), flat)


def _copy_rows(source: Arrays, target: Arrays, rows: Array) -> None:
    for name, column in target.items():
        column[rows] = source[name][rows]
