"""Finds a form of an env's actions that an agent takes, such as a Discrete for a MultiDiscrete."""

import math
from collections.abc import Iterator
from typing import Any

from gymnasium.spaces import MultiDiscrete

from hucc.agents.config import AgentConfig
from hucc.core.action_spaces import is_nested, mask_width
from hucc.core.spaces import MASK_KEY, Layout, Spaces
from hucc.envs.wrappers.actions import has_mask
from hucc.envs.wrappers.chain import WrapperStack
from hucc.envs.wrappers.config import ActionFormConfig

MAX_JOINT_ACTIONS = 4096
Form = list[ActionFormConfig]
_PACKED, _ROUNDED, _JOINT = (ActionFormConfig(kind=k) for k in ("packed", "rounded", "joint"))


def action_form(agent: AgentConfig | type[AgentConfig], env: Spaces, players: int) -> Form | None:
    """Returns the wrappers that suit the env to the agent, or None if there are none.

    Args:
        agent: The agent's config, or its class.
        env: The spaces after `env.wrappers`.
        players: The size of the env's team, or 0. A team's actions are never converted.
    """
    if players:
        if not agent.plays_teams:
            return None
        return _byte_mask(env, players) if agent.needs_byte_mask else []
    for form in _forms(env):
        if not agent.lacks(WrapperStack(form, env).spaces):
            if agent.needs_byte_mask or _JOINT in form:
                return _byte_mask(env, 0) + form
            return form
    return None


def combinations(env: Spaces) -> int | None:
    """Returns the number of different actions, or None if a part of the action is continuous."""
    packed = WrapperStack([_PACKED], env).spaces.action
    return math.prod(packed.nvec.tolist()) if isinstance(packed, MultiDiscrete) else None


def _forms(env: Spaces) -> Iterator[Form]:
    if not is_nested(env.action):
        yield []
    yield [_PACKED]
    if (combinations(env) or math.inf) <= MAX_JOINT_ACTIONS:
        yield [_PACKED, _JOINT]
    if not has_mask(env.observation):  # a continuous policy could not obey it
        yield [_ROUNDED]


def _byte_mask(env: Spaces, players: int) -> Form:
    """Returns the wrapper that converts the observation's mask, if it needs one."""
    if not (has_mask(env.observation) and (width := mask_width(env.action))):
        return []
    field: Any = Layout(env.observation).fields.get(f"obs.{MASK_KEY}")
    shape = (players, width // players) if players else (width,)
    is_ready = field and field.shape == shape and field.bytes == width
    return [] if is_ready else [ActionFormConfig(kind="byte_mask", players=players)]
