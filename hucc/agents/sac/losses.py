"""The policy of SAC. B is the batch size and A the action dimension. Actions are in [-1, 1]."""

import torch
from torch import Tensor

from hucc.models.squashing import squash

LOG_STD_RANGE = (-5.0, 2.0)


def squashed_sample(moments: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Samples a tanh-squashed Gaussian. Returns actions and per-element log-densities, [..., A].

    `moments` is [..., 2A], with the means followed by the log standard deviations.
    """
    if noise is None:
        *batch, width = moments.shape
        noise = torch.randn(*batch, width // 2, dtype=moments.dtype, device=moments.device)
    return squash(moments, noise, LOG_STD_RANGE)


def squashed_mean(moments: Tensor) -> Tensor:
    return moments.chunk(2, -1)[0].tanh()
