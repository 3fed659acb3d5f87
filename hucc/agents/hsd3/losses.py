"""The mathematics of HSD-3. B is the batch, K the subsets, and D the goal space's features."""

import math

import torch
from torch import Tensor

from hucc.agents.sac.losses import squashed_sample


def sample_goals(
    moments: Tensor, masks: Tensor, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """A goal [B, K, D] for every subset, zero outside it, and its log-density [B, K] for each of
    the subset's features. `moments` is [B, K, 2D], and `masks` [K, D]."""
    goals, log_probs = squashed_sample(moments, noise)
    return goals * masks, (log_probs * masks).sum(2) / masks.sum(1)


def entropy_of(log_probs: Tensor) -> Tensor:
    """[B, K] -> [B]."""
    return -(log_probs.exp() * log_probs).sum(1)


def soft_value(
    q: Tensor, subset_log_probs: Tensor, goal_log_probs: Tensor, temperatures: Tensor
) -> Tensor:
    """V = sum over F of pi(F) (Q_F - alpha_F log pi(g_F) / |F|) + beta (entropy - ln K): [B].

    `temperatures` holds each alpha_F and then beta. The rest are [B, K].
    """
    assert q.shape == subset_log_probs.shape == goal_log_probs.shape
    alphas, beta = temperatures[:-1], temperatures[-1]
    expected = (subset_log_probs.exp() * (q - alphas * goal_log_probs)).sum(1)
    return torch.addcmul(expected, beta, entropy_of(subset_log_probs) - math.log(q.shape[1]))
