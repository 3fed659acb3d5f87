"""The networks of the agents that have a policy and critics of its continuous actions."""

import math

from gymnasium.spaces import Box, Dict

from hucc.agents.parts.continuous import SquashedPolicy
from hucc.agents.sac.config import ActorCriticConfig
from hucc.core.spaces import Spaces, unbounded
from hucc.models.tree import EnsembleSpec, SpacesTree
from hucc.replay.writers import NStep


def actor_critic_spaces(policy: SquashedPolicy, config: ActorCriticConfig) -> SpacesTree:
    """Describes the policy's network "pi", and the critics "q"."""
    action = Box(-1, 1, (policy.actions.size,))
    critic_input = Dict([("observation", policy.network.observation), ("action", action)])
    critic = Spaces(critic_input, unbounded(config.critic_outputs))
    return {"pi": policy.network, "q": EnsembleSpec(critic, config.critics)}


def transition_writer(config: ActorCriticConfig) -> NStep:
    """A run replaces a null gamma before it builds actors. Until then, only the layout counts."""
    gamma = math.nan if config.gamma is None else config.gamma
    return NStep(config.n_step, gamma)
