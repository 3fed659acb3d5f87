"""The policy of SAC. B is the batch size and A the action dimension. Actions are in [-1, 1]."""

import math

import torch
from torch import Tensor

LOG_STD_RANGE = (-5.0, 2.0)
_LOG_PROB_OFFSET = -0.5 * math.log(2 * math.pi) - math.log(4)


def squashed_sample(moments: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Samples a tanh-squashed Gaussian. Returns actions and per-element log-densities, [..., A].

    `moments` is [..., 2A], with the means followed by the log standard deviations.
    """
    if noise is None:
        *batch, width = moments.shape
        noise = torch.randn(*batch, width // 2, dtype=moments.dtype, device=moments.device)
    mean, log_std = moments.chunk(2, -1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    gaussian = _LOG_PROB_OFFSET - torch.addcmul(log_std, noise, noise, value=0.5)
    # -log(1 - tanh(x)^2) = 2x + 2 log(1 + e^-2x) - log 4, and this softplus is -log(1 + e^-2x) / 2.
    squashing = torch.add(raw, torch.nn.functional.softplus(raw, beta=-2), alpha=-2)
    return raw.tanh(), torch.add(gaussian, squashing, alpha=2)


def squashed_mean(moments: Tensor) -> Tensor:
    return moments.chunk(2, -1)[0].tanh()
