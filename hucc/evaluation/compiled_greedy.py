"""Chooses an evaluation's greedy actions in the actors' kernels, where that is the same policy.

On a small network, a step in torch costs ten times as much, which would be most of a short run.
"""

from collections.abc import Callable

import numpy as np
from torch import nn
from torch.nn.modules import module as torch_module

from hucc.agents.apex.agent import Apex
from hucc.agents.base import Agent
from hucc.core.spaces import Array, Arrays
from hucc.models.inference import Inference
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
    if type(agent) is not Apex or "greedy" in vars(agent) or not _is_plain(model):
        return None
    choose = agent.actor_policy(Inference.of(model, rows), 0)
    no_exploration = {"epsilon": np.zeros(rows, np.float32)}
    return lambda observations: choose(observations | no_exploration)["action"]


def _is_plain(model: nn.Module) -> bool:
    parameters = list(model.parameters())
    return (
        all(each.is_cpu and each.dtype.itemsize == 4 for each in parameters)
        and sum(each.numel() for each in parameters) <= _MAX_PARAMETERS
        and all(type(part) in _PLAIN_PARTS for part in model.modules())
        and not any(map(_is_altered, (torch_module, *model.modules())))
    )


def _is_altered(owner: object) -> bool:
    """Whether a module, or torch's file of global hooks, has a forward hook or a new forward."""
    return any(value for name, value in vars(owner).items() if name == "forward" or _is_hook(name))


def _is_hook(name: str) -> bool:
    return name.endswith(("forward_hooks", "forward_pre_hooks"))
