"""The solvable zero-sum games, as envs."""

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from hucc import _native
from hucc.core.spaces import MASK_KEY, Spaces
from hucc.envs.vector import VectorEnv

HISTORY_KEY = "history"


def game_envs(game: _native.Game, size: int) -> VectorEnv:
    native = _native.GameEnv(size, game, hand_key(game))
    return VectorEnv(native, game_spaces(game), max_episode_steps=game.longest_history)


def hand_key(game: _native.Game) -> str:
    return "dice" if isinstance(game, _native.LiarsDice) else "card"


def game_spaces(game: _native.Game) -> Spaces:
    lowest, highest = np.array(game.pieces())[[0, -1]]
    turns = np.ones(game.longest_history, np.int64)
    parts = [
        (hand_key(game), MultiDiscrete(highest - lowest + 1, start=lowest)),
        (HISTORY_KEY, MultiDiscrete(turns + game.actions, start=-turns)),
        (MASK_KEY, MultiBinary(game.actions)),
    ]
    return Spaces(Dict(list(parts)), Discrete(game.actions))


def game_of(spaces: Spaces) -> _native.Game | None:
    """Returns the game whose env has exactly these spaces, or None if there is no such game.

    This identifies the game from the spaces that a checkpoint stores.
    """
    dice = spaces.observation.get("dice") if isinstance(spaces.observation, Dict) else None
    game: _native.Game = _native.KuhnPoker()
    if isinstance(dice, MultiDiscrete):
        try:
            game = _native.LiarsDice(dice.nvec.size, int(dice.nvec.max()))
        except ValueError:
            return None
    return game if game_spaces(game) == spaces else None
