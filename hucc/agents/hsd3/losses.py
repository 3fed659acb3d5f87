"""The losses of HSD-3.

B is the batch size, K the number of subsets, and D the number of features in the goal space.
"""

import math

import torch
from torch import Tensor

from hucc.agents.sac.losses import squashed_sample


def sample_goals(
    moments: Tensor, masks: Tensor, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Samples a goal for every subset. `moments` is [B, K, 2D], and `masks` is [K, D].

    Returns the goals [B, K, D], which are zero outside their subsets, and their log-densities
    [B, K], averaged over each subset's features.
    """
    goals, log_probs = squashed_sample(moments, noise)
    return goals * masks, (log_probs * masks).sum(2) / masks.sum(1)


def entropy_of(log_probs: Tensor) -> Tensor:
    """Returns the entropy of categorical distributions: [B, K] -> [B]."""
    return -(log_probs.exp() * log_probs).sum(1)


def soft_value(
    q: Tensor, subset_log_probs: Tensor, goal_log_probs: Tensor, temperatures: Tensor
) -> Tensor:
    """Returns the soft state value [B], which is an expectation over the subsets F.

    V = sum over F of pi(F) (Q_F - alpha_F log pi(g_F) / |F|) + beta (entropy - ln K).

    `temperatures` is [K + 1], with each alpha_F and then beta. The other inputs are [B, K].
    """
    assert q.shape == subset_log_probs.shape == goal_log_probs.shape
    alphas, beta = temperatures[:-1], temperatures[-1]
    expected = (subset_log_probs.exp() * (q - alphas * goal_log_probs)).sum(1)
    return torch.addcmul(expected, beta, entropy_of(subset_log_probs) - math.log(q.shape[1]))
