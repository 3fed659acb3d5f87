"""Cross-play: scores teams that combine the agents of two runs."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from hucc.config import Config
from hucc.core.errors import HuccError
from hucc.core.spaces import Array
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
        # SavedPolicy's own call refuses an empty mask, which a game's last observation may have.
        choices = [Policy.__call__(policy, observations) for policy in self._policies]
        return np.concatenate([choices[0][:, :1], choices[-1][:, 1:]], 1)

    def reset(self, ended: Any = None) -> None:
        for policy in self._policies:
            policy.reset(ended)


def crossplay(
    policies: Sequence[SavedPolicy], names: Sequence[str], episodes: int, seed: int
) -> tuple[Array, float]:
    """Returns the mean return of every ordered pair of policies, and the share of games cut short.

    The returns are [policies, policies]. The row's agent takes the first seat and the column's
    agent takes the others. Every pair plays the same deals.
    """
    config = _shared_config(policies, names).with_changes(
        {"seed": seed, "eval": {"episodes": episodes}}
    )
    config.require_values("env")
    with closing(config.env.for_evaluation().build(min(config.eval.episodes, _MAX_ENVS))) as envs:
        teams = [_Team(row, column) for row in policies for column in policies]
        scores = [play_episodes(team, envs, config) for team in teams]
    returns = np.reshape([each["eval/return"] for each in scores], (len(policies), -1))
    return returns, float(np.mean([each.get("eval/cut_share", 0) for each in scores]))


def _shared_config(policies: Sequence[SavedPolicy], names: Sequence[str]) -> Config:
    """Returns a config whose env has every optional observation that any of the policies needs.

    Raises:
        HuccError: If the policies were not all trained on the same team game.
    """
    for policy, name in zip(policies, names, strict=True):
        if not policy.config.env.is_team:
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
