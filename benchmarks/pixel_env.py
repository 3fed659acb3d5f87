"""An env with Atari's observation shape that needs no extra. Use `env.id=pixel_env:Pixels-v0`."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

_SHAPE = 4, 84, 84
Frames = NDArray[np.uint8]


class Pixels(gymnasium.Env[Frames, np.int64]):
    """One of the four frames has a bright row, and the action that names that frame earns 1."""

    observation_space = gymnasium.spaces.Box(0, 255, _SHAPE, np.uint8)
    action_space = gymnasium.spaces.Discrete(_SHAPE[0])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action: np.int64) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        reward = float(action == self._answer)
        return self._draw(), reward, False, False, {}

    def _draw(self) -> Frames:
        self._answer, row = self.np_random.integers(_SHAPE[:2])
        frames = np.zeros(_SHAPE, np.uint8)
        frames[self._answer, row] = 255
        return frames


gymnasium.register("Pixels-v0", f"{__name__}:Pixels", max_episode_steps=10)
