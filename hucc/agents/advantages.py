"""Generalised advantage estimation (Schulman et al., 2016)."""

from collections.abc import Mapping

import torch
from torch import Tensor


def advantages(
    rollout: Mapping[str, Tensor], value: Tensor, next_value: Tensor, gamma: float, lam: float
) -> Tensor:
    """Returns each step's advantage. Adding `value` to it gives the lambda-return.

    A sum ends with its episode, or with the rollout. It bootstraps there, except after termination.

    Args:
        rollout: Has "reward", "terminated" and "truncated", each [steps, envs].
        value: The value of the observation before each step, [steps, envs].
        next_value: The value of the observation after each step, [steps, envs].
        gamma: The discount factor.
        lam: The weight of longer returns: 0 gives one-step errors, and 1 whole returns.

    Returns:
        A tensor [steps, envs], without gradients.
    """
    reward, terminated = rollout["reward"], rollout["terminated"]
    if not reward.shape == value.shape == next_value.shape:
        raise ValueError(
            f"advantages: both values should have the rewards' shape {list(reward.shape)}, not "
            f"{list(value.shape)} and {list(next_value.shape)}."
        )
    total = (reward + gamma * next_value.masked_fill(terminated, 0) - value).detach()
    factor = torch.where(terminated | rollout["truncated"], 0.0, gamma * lam)
    # Each pass doubles the number of errors in a sum, so a long rollout needs few operations.
    span = 1
    while span < len(total):
        total[:-span] += factor[:-span] * total[span:]
        factor[:-span] = factor[:-span] * factor[span:]
        span *= 2
    return total
