"""The mathematics of EfficientZero. B is the batch, U the unroll, and G = U + the TD steps.

An item has `steps` [B] real steps of G. After them its rewards are zero, and the episode is over if
it is `terminated` [B].
"""

import torch
from torch import Tensor
from torch.nn import functional

from hucc.agents.rescaling import rescale


def expectation(logits: Tensor) -> Tensor:
    """h(value), from logits [..., 2S + 1] over the integers from -S to S."""
    support = logits.shape[-1] // 2
    atoms = torch.arange(-support, support + 1, dtype=torch.float32, device=logits.device)
    # Not a matrix product, which half precision would round.
    return (logits.softmax(-1, dtype=torch.float32) * atoms).sum(-1)


def support_loss(logits: Tensor, values: Tensor) -> Tensor:
    """The cross-entropy with h(values), split between the two nearest integers."""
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
    """1 - cosine, along the last axis. No gradient reaches `observed`."""
    assert predicted.shape == observed.shape
    return 1 - functional.cosine_similarity(predicted, observed.detach(), -1, eps=1e-5)


def td_horizons(ages: Tensor, td_steps: int, steps_per_drop: int) -> Tensor:
    """The off-policy correction: an older item trusts fewer of its rewards."""
    return (td_steps - ages // steps_per_drop).clamp(min=1)


def bootstrap_places(steps: Tensor, horizons: Tensor, unroll: int) -> Tensor:
    """Which observation of its window each value target ends in: [U + 1, B]."""
    time = torch.arange(unroll + 1, device=steps.device).unsqueeze(1)
    return torch.minimum(time + horizons, steps)


def value_targets(
    reward: Tensor, steps: Tensor, terminated: Tensor, places: Tensor, values: Tensor, gamma: float
) -> Tensor:
    """The rewards up to each place, and the value there: [U + 1, B]. `reward` is [G, B]."""
    assert places.shape == values.shape
    time = torch.arange(len(reward), device=reward.device)
    start = time[: len(places), None]
    ahead = (time - start).unsqueeze(2)  # [U + 1, G, 1]
    counts = (ahead >= 0) & (time[:, None] < places.unsqueeze(1))
    rewards = (counts * torch.pow(gamma, ahead.clamp(min=0)) * reward).sum(1)
    goes_on = ~(terminated & (places == steps))
    return rewards + goes_on * torch.pow(gamma, (places - start).clamp(min=0)) * values


def prefix_targets(reward: Tensor, horizon: int) -> Tensor:
    """Undiscounted sums that start again every `horizon` steps: [U, B] to [U, B]."""
    time = torch.arange(len(reward), device=reward.device)
    counts = (time <= time[:, None]) & (time // horizon == time[:, None] // horizon)
    return (counts.unsqueeze(2) * reward).sum(1)  # CUDA's cumsum is not deterministic
