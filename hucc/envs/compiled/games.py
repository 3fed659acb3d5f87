"""The spaces of the compiled memory task and Hanabi games."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from hucc import _native
from hucc.core.spaces import MASK_KEY, OWN_CARDS_KEY, Spaces
from hucc.envs.compiled.config import HanabiConfig
from hucc.envs.vector import VectorEnv

_LARGEST = {"beliefs": 255, OWN_CARDS_KEY: 3}  # upper bounds; all other keys are binary


def memory(size: int, cues: int, delay: int) -> VectorEnv:
    spaces = Spaces(Box(0, 1, (cues + 1,)), Discrete(cues))
    return VectorEnv(_native.Recall(size, cues, delay), spaces, max_episode_steps=delay + 1)


def tiny_hanabi(size: int, sad: bool) -> VectorEnv:
    return _team_env(_native.TinyHanabi(size, sad), 2)


def hanabi(size: int, config: HanabiConfig) -> VectorEnv:
    settings = config.model_dump(exclude={"kind", "wrappers", "eval"})
    settings |= {"hand_size": config.hand, "max_moves": config.max_moves or 0}
    return _team_env(_native.Hanabi(size, **settings), config.max_moves)


def _team_env(native: _native.VecEnv, limit: int | None) -> VectorEnv:
    shapes = {
        name.removeprefix("obs."): rows.shape[1:] for name, rows in native.observation().items()
    }
    parts: list[Any] = [
        (
            key,
            MultiBinary(shape)
            if key == MASK_KEY
            else Box(0, _LARGEST.get(key, 1), shape, np.uint8),
        )
        for key, shape in shapes.items()
    ]
    players, moves = shapes[MASK_KEY]
    spaces = Spaces(Dict(parts), MultiDiscrete([moves] * players))
    return VectorEnv(native, spaces, max_episode_steps=limit)
