"""The mathematics of R2D2. T is time from the end of the burn-in, and B the batch."""

import torch
from torch import Tensor
from torch.nn import functional


def n_step_targets(
    reward: Tensor, value: Tensor, steps: Tensor, terminated: Tensor, n: int, gamma: float
) -> Tensor:
    """Each step's n rewards and bootstrap, or fewer where its sequence ends: [T, B].

    `reward` and `value` are [T, B]. A sequence has `steps` [B] real steps, after which rewards are
    zero. The value that follows them counts unless it is `terminated` [B].
    """
    assert reward.shape == value.shape
    time = torch.arange(len(value), device=value.device)[:, None]
    reached = torch.minimum(time + n, steps)
    # Not `gamma ** tensor`, which in older versions of torch makes a GPU wait for the host.
    discount = torch.pow(gamma, (reached - time).clamp(min=0)) * ~(terminated & (reached == steps))
    windows = functional.pad(reward, (0, 0, 0, n - 1)).unfold(0, n, 1)
    powers = torch.pow(gamma, torch.arange(n, device=value.device))
    return torch.addcmul(windows @ powers, discount, value.gather(0, reached))


def sequence_priority(errors: Tensor, real: Tensor, max_share: float) -> Tensor:
    """Mixes the largest and the mean absolute error of the real steps: [T, B] -> [B]."""
    sizes = errors.abs() * real
    return torch.lerp(sizes.sum(0) / real.sum(0), sizes.amax(0), max_share)


def own_cards_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy, as a mean over each player's occupied slots and then over the players.

    `labels` are [T, B, players, slots], with 0 for an empty slot; `logits` add the other classes.
    Returns [T, B].
    """
    held = labels > 0
    picked = logits.log_softmax(-1).gather(-1, (labels - 1).clamp(min=0)[..., None])[..., 0]
    return (-(picked * held).sum(-1) / held.sum(-1).clamp(min=1)).mean(-1)
