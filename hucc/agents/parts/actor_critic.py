"""The networks of the agents that have a policy and critics of its continuous actions."""

from gymnasium.spaces import Box, Dict

from hucc.agents.parts.continuous import SquashedPolicy
from hucc.core.spaces import Spaces, unbounded
from hucc.models.tree import EnsembleSpec, SpacesTree


def actor_critic_spaces(policy: SquashedPolicy) -> SpacesTree:
    """Describes the policy's network "pi", and the critics "q"."""
    action = Box(-1, 1, (policy.actions.size,))
    critic_input = Dict([("observation", policy.network.observation), ("action", action)])
    return {"pi": policy.network, "q": EnsembleSpec(Spaces(critic_input, unbounded(1)), 2)}
