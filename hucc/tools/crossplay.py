"""Cross-play: scores teams that combine the agents of two runs."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from hucc.config import Config
from hucc.core.errors import HuccError
from hucc.core.spaces import Array, team_size
from hucc.evaluation.policy import Policy, SavedPolicy
from hucc.evaluation.scoring import play_episodes

_MAX_ENVS = 1000
_OPTIONAL_OBSERVATIONS = {"sad", "beliefs"}  # an agent ignores those that it was not trained on
_KEYS_THAT_MAY_DIFFER = {*_OPTIONAL_OBSERVATIONS, "other_play", "workers"}


class _Team(Policy):
    """Takes the first seat's action from one policy, and the other seats' from another.

    Both policies are run for every seat. That is valid because a player's recurrent state depends
    only on that player's observations.
    """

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
    """Returns the mean return of every ordered pair of policies, as [policies, policies].

    The row's agent takes the first seat and the column's agent takes the others. Every pair plays
    the same deals.
    """
    config = _shared_config(policies, names).with_changes(
        {"seed": seed, "eval": {"episodes": episodes}}
    )
    with closing(config.env.for_evaluation().build(min(config.eval.episodes, _MAX_ENVS))) as envs:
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
    """Returns a config whose env has every optional observation that any of the policies needs.

    Raises:
        HuccError: If the policies were not all trained on the same team game.
    """
    for policy, name in zip(policies, names, strict=True):
        if not team_size(policy._trained.wrapping.inner):
            raise HuccError(f"{name} was not trained in a team's env, such as env=hanabi.")
    games = [policy.config.env.for_evaluation().to_dict() for policy in policies]
    extras = {
        key: any(game[key] for game in games if key in game)
        for key in games[0].keys() & _OPTIONAL_OBSERVATIONS
    }
    rules = [
        {key: value for key, value in game.items() if key not in _KEYS_THAT_MAY_DIFFER}
        # A policy applies hucc's own wrappers itself.
        | {"wrappers": policy.config.env.for_evaluation().gym_wrappers}
        for game, policy in zip(games, policies, strict=True)
    ]
    for name, own in zip(names, rules, strict=True):
        if keys := [key for key in own | rules[0] if own.get(key) != rules[0].get(key)]:
            raise HuccError(
                f"{names[0]} and {name} play different games: their values of env.{keys[0]} differ."
            )
    env = type(policies[0].config.env).parse(games[0] | extras, "env")
    return policies[0].config.model_copy(update={"env": env})
