"""Checks that a run's agent is compatible with its env, and builds it. Does not import torch."""

from typing import TYPE_CHECKING

from gymnasium.spaces import flatdim

from hucc.agents.config import BuiltInConfig, lacks_discrete_actions
from hucc.config import Config
from hucc.config.action_forms import MAX_JOINT_ACTIONS, Form, action_form, combinations
from hucc.config.groups import AGENTS
from hucc.config.hindsight import require_goals
from hucc.core.errors import ConfigError
from hucc.core.spaces import (
    Layout,
    Spaces,
    describe_space,
    is_hidden,
    player_space,
    rebuild_space,
    team_size,
    without,
)
from hucc.envs.wrappers.chain import WrapperStack
from hucc.envs.wrappers.config import GoalNormalizeConfig, NormalizeConfig

if TYPE_CHECKING:
    from hucc.agents.base import Agent


def build_agent(config: Config, env: Spaces) -> tuple["Agent", WrapperStack]:
    """Returns the agent, and the wrappers between the agent and an env with the spaces `env`."""
    wrappers = [*config.env.batch_wrappers, *require_compatible(config, env)]
    for index, each in enumerate(wrappers):
        if config.hindsight and isinstance(each, NormalizeConfig):
            wrappers[index] = GoalNormalizeConfig(**each.to_dict())
    is_fixed = bool(config.replay.dataset_rows)  # its items are wrapped once, at the start
    wrapping = WrapperStack([*wrappers, *config.agent.env_wrappers()], env, is_fixed)
    agent = config.agent.build(wrapping.spaces)
    agent.wrapper_statistics = wrapping.shared[len(wrappers) :]
    return agent, wrapping


def require_compatible(config: Config, env: Spaces) -> Form:
    """Returns the wrappers that convert the env's actions for the agent, which are usually none.

    Raises:
        ConfigError: If the config's wrappers or its agent don't support an env with these spaces.
    """
    if not Layout(without(env.observation, is_hidden)).fields:
        raise ConfigError(
            "env: every key of the observation starts with _, which hides it from the policy. "
            "Rename the keys that the policy should see."
        )
    offered = WrapperStack(config.env.batch_wrappers, env).spaces
    if config.hindsight:
        require_goals(env, offered)
    players = _players(config, env, offered) if config.env.is_team else 0
    if (form := action_form(config.agent, offered, players)) is None:
        raise ConfigError(_incompatibility(config, offered, players))
    config.agent.check(WrapperStack(form, offered).spaces)
    return form


def _players(config: Config, env: Spaces, offered: Spaces) -> int:
    """Returns the size of a team, given its spaces before and after hucc's wrappers."""
    if not getattr(config.agent, "team", True):
        raise ConfigError("agent.team: this env is always a team. Set it to true.")
    mixing = [each.kind for each in config.env.batch_wrappers if not each.keeps_rows]
    if [each.kind for each in config.env.gym_wrappers[-1:]] == ["FrameStackObservation"]:
        mixing, env = ["frame stacking"], env._replace(observation=player_space(env.observation))
    if mixing and team_size(env):
        raise ConfigError(
            f"env.wrappers: {mixing[0]} would mix the rows of different players in a team env. "
            "Remove it."
        )
    if not (players := team_size(offered)):
        raise ConfigError(
            "env.team: a team needs MultiDiscrete actions with equal entries, and a row for each "
            f"player in every observation. This env has the actions {offered.action} and the "
            f"observations {describe_fields(offered)}. Remove env.team if it is one agent."
        )
    return players


def _incompatibility(config: Config, env: Spaces, players: int) -> str:
    need = config.agent.lacks(env)
    if players:
        need = "a single player, and not a team"
        if not isinstance(config.agent, BuiltInConfig):
            need += f" (if it plays teams, give {type(config.agent).__name__} plays_teams = True)"
    elif need == lacks_discrete_actions(env) and (count := combinations(env)):
        need = f"at most {MAX_JOINT_ACTIONS:,} combinations of discrete actions, not {count:,}"
        if config.agent.plays_teams and team_size(env):
            need += " (if the rows are the players of a team, set env.team=true)"
    others = (name for name, cls in AGENTS.items() if action_form(cls, env, players) is not None)
    return (
        f"agent: {config.agent.kind} needs {need}, and this env has the actions {env.action} and "
        f"the observations {describe_fields(env)}. Compatible agents: "
        f"{', '.join(f'agent={name}' for name in others)}."
    )


def describe_fields(spaces: Spaces) -> str:
    fields = Layout(spaces.observation).fields
    return ", ".join(f"{name} {field.dtype}{list(field.shape)}" for name, field in fields.items())


def same_layout(first: Spaces, second: Spaces) -> bool:
    """Returns whether the same model can be used with both of these spaces."""
    ours, theirs = (
        (
            Layout(s.observation).fields,
            flatdim(s.observation),
            rebuild_space(describe_space(s.action)),
        )
        for s in (first, second)
    )
    return ours == theirs
