"""Chooses an evaluation's greedy actions in the actors' kernels, where that is the same policy.

On a small network, a step in torch costs ten times as much, which would be most of a short run.
"""

from collections.abc import Callable

from torch import nn

from hucc.agents.base import Agent
from hucc.core.spaces import Array, Arrays
from hucc.core.torch_private import module_hooks
from hucc.models.mlp import Mlp

# For larger networks, torch's matrix products are as fast, and can use several threads.
_MAX_PARAMETERS = 500_000
_PLAIN_PARTS = (nn.ModuleDict, Mlp, nn.ModuleList, nn.Linear, nn.LayerNorm)


def compiled_greedy(
    agent: Agent, model: nn.ModuleDict, rows: int
) -> Callable[[Arrays], Array] | None:
    """Returns a function from flat observations to actions, on a copy of the present weights.

    Returns None if the agent or its model may compute anything that the kernels do not.
    """
    if "greedy" in vars(agent) or not _is_plain(model):
        return None
    return agent.compiled_greedy(model, rows)


def _is_plain(model: nn.Module) -> bool:
    parameters = list(model.parameters())
    return (
        all(each.is_cpu and each.dtype.itemsize == 4 for each in parameters)
        and sum(each.numel() for each in parameters) <= _MAX_PARAMETERS
        and all(type(part) in _PLAIN_PARTS for part in model.modules())
        and not any(module_hooks(part) or "forward" in vars(part) for part in model.modules())
    )
