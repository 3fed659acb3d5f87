"""Chooses an evaluation's greedy actions in the actors' kernels, where that is the same policy.

On a small network, a step in torch costs ten times as much, which would be most of a short run.
"""

from collections.abc import Callable

from torch import nn

from hucc.agents.base import Agent
from hucc.core.spaces import Array, Arrays
from hucc.models.mlp import why_not_compiled
from hucc.models.tree import leaves

# For larger networks, torch's matrix products are as fast, and can use several threads.
_MAX_PARAMETERS = 500_000


def compiled_greedy(
    agent: Agent, model: nn.ModuleDict, rows: int
) -> Callable[[Arrays], Array] | None:
    """Returns a function from flat observations to actions, on a copy of the present weights.

    Returns None if the agent or its model may compute anything that the kernels do not.
    """
    parameters = list(model.parameters())
    if (
        sum(each.numel() for each in parameters) > _MAX_PARAMETERS
        or not all(each.is_cpu for each in parameters)
        or any(why_not_compiled(network) for _, network in leaves(model))
    ):
        return None
    return agent.compiled_greedy(model, rows)
