"""The losses and targets of EfficientZero.

B is the batch size, U the unroll length, and G is U plus the number of TD steps. h is `rescale`.

An item covers G steps, of which the first `steps` [B] are valid and the rest are padding with zero
reward. `terminated` [B] says whether the episode terminated at the last valid step.
"""

import torch
from torch import Tensor
from torch.nn import functional

from hucc.agents.rescaling import rescale


def expectation(logits: Tensor) -> Tensor:
    """Returns the expected h(value), from logits [..., 2S + 1] over the integers from -S to S."""
    support = logits.shape[-1] // 2
    atoms = torch.arange(-support, support + 1, dtype=torch.float32, device=logits.device)
    # This avoids a matmul, which autocast would run in half precision.
    return (logits.softmax(-1, dtype=torch.float32) * atoms).sum(-1)


def support_loss(logits: Tensor, values: Tensor) -> Tensor:
    """Returns the cross-entropy with h(values), two-hot encoded on the two nearest integers."""
    assert logits.shape[:-1] == values.shape
    last = logits.shape[-1] - 1
    place = (rescale(values) + last // 2).clamp(0, last).unsqueeze(-1)
    below = place.floor().clamp(max=last - 1)
    pair = logits.log_softmax(-1).gather(-1, torch.cat([below, below + 1], -1).long())
    return -torch.lerp(pair[..., 0], pair[..., 1], (place - below).squeeze(-1))


def policy_loss(logits: Tensor, targets: Tensor) -> Tensor:
    assert logits.shape == targets.shape
    return -(targets * logits.log_softmax(-1)).sum(-1)


def consistency_loss(predicted: Tensor, observed: Tensor) -> Tensor:
    """Returns 1 - cosine similarity along the last axis. No gradient reaches `observed`."""
    assert predicted.shape == observed.shape
    return 1 - functional.cosine_similarity(predicted, observed.detach(), -1, eps=1e-5)


def td_horizons(ages: Tensor, td_steps: int, steps_per_drop: int) -> Tensor:
    """Returns each item's TD horizon [B], shorter for older items (the off-policy correction)."""
    return (td_steps - ages // steps_per_drop).clamp(min=1)


def bootstrap_indices(steps: Tensor, horizons: Tensor, unroll: int) -> Tensor:
    """Returns the window index of the observation that each target bootstraps from: [U + 1, B]."""
    time = torch.arange(unroll + 1, device=steps.device).unsqueeze(1)
    return torch.minimum(time + horizons, steps)


def value_targets(
    reward: Tensor, steps: Tensor, terminated: Tensor, places: Tensor, values: Tensor, gamma: float
) -> Tensor:
    """Returns the n-step value targets: [U + 1, B].

    Each target is the discounted sum of `reward` [G, B] up to its bootstrap index in `places`, plus
    the discounted entry of `values`. `places` and `values` are [U + 1, B].
    """
    assert places.shape == values.shape
    time = torch.arange(len(reward), device=reward.device)
    start = time[: len(places), None]
    ahead = (time - start).unsqueeze(2)  # [U + 1, G, 1]
    counts = (ahead >= 0) & (time[:, None] < places.unsqueeze(1))
    rewards = (counts * torch.pow(gamma, ahead.clamp(min=0)) * reward).sum(1)
    is_not_terminal = ~(terminated & (places == steps))
    return rewards + is_not_terminal * torch.pow(gamma, (places - start).clamp(min=0)) * values


def prefix_targets(reward: Tensor, horizon: int) -> Tensor:
    """Returns undiscounted running sums that restart every `horizon` steps: [U, B] -> [U, B]."""
    time = torch.arange(len(reward), device=reward.device)
    counts = (time <= time[:, None]) & (time // horizon == time[:, None] // horizon)
    return (counts.unsqueeze(2) * reward).sum(1)  # CUDA's cumsum is not deterministic
