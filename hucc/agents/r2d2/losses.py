"""The losses of R2D2. T is the number of steps after the burn-in, and B is the batch size."""

import torch
from torch import Tensor
from torch.nn import functional


def n_step_targets(
    reward: Tensor, value: Tensor, steps: Tensor, terminated: Tensor, n: int, gamma: float
) -> Tensor:
    """Returns each step's n-step target [T, B], with fewer steps near the end of a sequence.

    `reward` and `value` are [T, B]. A sequence has `steps` [B] valid steps, after which its rewards
    are zero. Targets bootstrap from the value after the last valid step, unless `terminated` [B] is
    true.
    """
    assert reward.shape == value.shape
    time = torch.arange(len(value), device=value.device)[:, None]
    reached = torch.minimum(time + n, steps)
    # This avoids `gamma ** tensor`, which forces a GPU sync in older versions of torch.
    discount = torch.pow(gamma, (reached - time).clamp(min=0)) * ~(terminated & (reached == steps))
    windows = functional.pad(reward, (0, 0, 0, n - 1)).unfold(0, n, 1)
    powers = torch.pow(gamma, torch.arange(n, device=value.device))
    return torch.addcmul(windows @ powers, discount, value.gather(0, reached))


def sequence_priority(errors: Tensor, real: Tensor, max_weight: float) -> Tensor:
    """Mixes the largest and the mean absolute error over the valid steps: [T, B] -> [B]."""
    sizes = errors.abs() * real
    return torch.lerp(sizes.sum(0) / real.sum(0), sizes.amax(0), max_weight)


def own_cards_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the cross-entropy [T, B], averaged over each player's cards and then over players.

    `labels` is [T, B, players, slots], with 0 for an empty slot. `logits` has one more axis, for
    the classes from 1 upwards.
    """
    held = labels > 0
    picked = logits.log_softmax(-1).gather(-1, (labels - 1).clamp(min=0)[..., None])[..., 0]
    return (-(picked * held).sum(-1) / held.sum(-1).clamp(min=1)).mean(-1)
