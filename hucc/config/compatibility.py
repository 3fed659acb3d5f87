"""Checks that a run's agent is compatible with its env, and builds it. Does not import torch."""

from typing import TYPE_CHECKING

from gymnasium.spaces import flatdim

from hucc.config import Config
from hucc.config.groups import AGENTS
from hucc.core.errors import ConfigError
from hucc.core.spaces import (
    Layout,
    Spaces,
    describe_space,
    is_hidden,
    rebuild_space,
    team_size,
    without,
)
from hucc.envs.wrappers.chain import WrapperStack

if TYPE_CHECKING:
    from hucc.agents.base import Agent


def build_agent(config: Config, env: Spaces) -> tuple["Agent", WrapperStack]:
    """Returns the agent, and the wrappers between the agent and an env with the spaces `env`."""
    require_compatible(config, env)
    wrapping = WrapperStack([*config.env.batch_wrappers, *config.agent.env_wrappers()], env)
    return config.agent.build(wrapping.spaces), wrapping


def require_compatible(config: Config, env: Spaces) -> None:
    """Raises ConfigError unless the wrappers and the agent support an env with these spaces."""
    if not Layout(without(env.observation, is_hidden)).fields:
        raise ConfigError(
            "env: every key of the observation starts with _, which hides it from the policy. "
            "Rename the keys that the policy should see."
        )
    offered = WrapperStack(config.env.batch_wrappers, env).spaces
    mixing = [each.kind for each in config.env.batch_wrappers if not each.keeps_rows]
    if mixing and team_size(env) and not config.agent.lacks(env):
        raise ConfigError(
            f"env.wrappers: {mixing[0]} would mix the rows of different players in a team env. "
            "Remove it."
        )
    if need := config.agent.lacks(offered):
        compatible = [f"agent={name}" for name, cls in AGENTS.items() if not cls.lacks(offered)]
        remedy = (
            f"Compatible agents: {', '.join(compatible)}."
            if compatible
            else "No built-in agent supports this env. Convert its actions with env.wrappers."
        )
        raise ConfigError(
            f"agent: {config.agent.kind} needs {need}, and this env has the actions "
            f"{offered.action} and the observations {describe_fields(offered)}. {remedy}"
        )
    config.agent.check(offered)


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
