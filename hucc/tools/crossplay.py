"""Teams made of two runs' agents."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from hucc.config import Config
from hucc.core.errors import HuccError
from hucc.core.spaces import Array, team_size
from hucc.evaluation.policy import Policy, SavedPolicy
from hucc.evaluation.scoring import play_episodes

_MOST_ENVS = 1000
_EXTRAS = {"sad", "beliefs"}  # of an observation; an agent ignores those that it never had
_NO_RULES = {*_EXTRAS, "other_play", "workers"}


class _Team(Policy):
    """Each policy plays every seat, as a player's state depends on its own observations alone."""

    def __init__(self, first: SavedPolicy, others: SavedPolicy) -> None:
        self._policies = (first,) if first is others else (first, others)

    def __call__(self, observations: Any) -> Array:
        choices = [policy(observations) for policy in self._policies]
        return np.concatenate([choices[0][:, :1], choices[-1][:, 1:]], 1)

    def reset(self, ended: Any = None) -> None:
        for policy in self._policies:
            policy.reset(ended)


def crossplay(
    policies: Sequence[SavedPolicy], names: Sequence[str], episodes: int, seed: int
) -> Array:
    """Mean returns on the same deals, with the row's agent in the first seat and the column's in
    the others."""
    config = _shared_config(policies, names).with_changes(
        {"seed": seed, "eval": {"episodes": episodes}}
    )
    with closing(config.env.for_evaluation().build(min(config.eval.episodes, _MOST_ENVS))) as envs:
        return np.array(
            [
                [
                    play_episodes(_Team(row, column), envs, config)["eval/return"]
                    for column in policies
                ]
                for row in policies
            ]
        )


def _shared_config(policies: Sequence[SavedPolicy], names: Sequence[str]) -> Config:
    """That of a run whose env is everyone's game, with all the extras that any of them needs."""
    for policy, name in zip(policies, names, strict=True):
        if not team_size(policy._trained.wrapping.inner):
            raise HuccError(f"{name} was not trained in a team's env, such as env=hanabi.")
    games = [policy.config.env.for_evaluation().to_dict() for policy in policies]
    extras = {
        key: any(game[key] for game in games if key in game) for key in games[0].keys() & _EXTRAS
    }
    rules = [
        {key: value for key, value in game.items() if key not in _NO_RULES}
        # A policy applies hucc's own wrappers itself.
        | {"wrappers": policy.config.env.for_evaluation().gym_wrappers}
        for game, policy in zip(games, policies, strict=True)
    ]
    for name, own in zip(names, rules, strict=True):
        if keys := [key for key in own | rules[0] if own.get(key) != rules[0].get(key)]:
            raise HuccError(f"{names[0]} and {name} play other games: their env.{keys[0]} differ.")
    env = type(policies[0].config.env).parse(games[0] | extras, "env")
    return policies[0].config.model_copy(update={"env": env})
