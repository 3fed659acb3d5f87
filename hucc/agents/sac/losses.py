"""The policy of SAC. B is the batch size and A the action dimension. Actions are in [-1, 1]."""

import math

import torch
from torch import Tensor

from hucc.agents.sac.config import LOG_STD_RANGE

_EDGE = 0.999  # no finite input makes a tanh 1
_LOG_PROB_OFFSET = -0.5 * math.log(2 * math.pi) - math.log(4)


def squashed_sample(
    moments: Tensor, noise: Tensor | None = None, log_std_range: tuple[float, float] = LOG_STD_RANGE
) -> tuple[Tensor, Tensor]:
    """Samples a tanh-squashed Gaussian. Returns actions and per-element log-densities, [..., A].

    `moments` is [..., 2A], with the means followed by the log standard deviations.
    """
    if noise is None:
        *batch, width = moments.shape
        noise = torch.randn(*batch, width // 2, dtype=moments.dtype, device=moments.device)
    mean, log_std = moments.chunk(2, -1)
    log_std = log_std.clamp(*log_std_range)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    return raw.tanh(), _log_density(raw, noise, log_std)


def squashed_log_prob(
    moments: Tensor, action: Tensor, log_std_range: tuple[float, float] = LOG_STD_RANGE
) -> Tensor:
    """Returns the per-element log-densities of given actions, which it keeps within ±0.999."""
    mean, log_std = moments.chunk(2, -1)
    log_std, action = log_std.clamp(*log_std_range), action.clamp(-_EDGE, _EDGE)
    raw = 0.5 * ((1 + action) / (1 - action)).log()
    return _log_density(raw, (raw - mean) / log_std.exp(), log_std)


def _log_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    gaussian = _LOG_PROB_OFFSET - torch.addcmul(log_std, noise, noise, value=0.5)
    # -log(1 - tanh(x)^2) = 2x + 2 log(1 + e^-2x) - log 4, and this softplus is -log(1 + e^-2x) / 2.
    squashing = torch.add(raw, torch.nn.functional.softplus(raw, beta=-2), alpha=-2)
    return torch.add(gaussian, squashing, alpha=2)


def squashed_mean(moments: Tensor) -> Tensor:
    return moments.chunk(2, -1)[0].tanh()
