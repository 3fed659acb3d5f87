"""The mathematics of Ape-X. B is the batch and A the actions; a mask is bool, true where legal."""

import torch
from torch import Tensor


def dueling_q(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Q = V + mA - mean(mA), from scores [B, 1 + A] that hold V and then A (Wang et al., 2016)."""
    value, advantage = scores.split_with_sizes((1, scores.shape[1] - 1), 1)
    if mask is not None:
        advantage = advantage * mask
    return advantage + value.sub(advantage.sum(1, keepdim=True), alpha=1 / advantage.shape[1])


def best_action(q: Tensor, mask: Tensor | None) -> Tensor:
    """The index of the largest legal Q: [B, A] -> [B]."""
    return (q if mask is None else q.masked_fill(~mask, -torch.inf)).argmax(1)


def value_of(q: Tensor, action: Tensor) -> Tensor:
    """[B, A] and [B] -> [B]."""
    return q.gather(1, action.unsqueeze(1)).squeeze(1)


def td_loss(
    q_taken: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Each item's importance-weighted Huber loss, and its absolute TD error.

    All are float [B]. `discount` is zero after termination, never after a time limit.
    """
    assert q_taken.shape == reward.shape == discount.shape == next_value.shape == weights.shape
    target = torch.addcmul(reward, discount, next_value.detach())
    losses = torch.nn.functional.huber_loss(q_taken, target, reduction="none")
    return weights * losses, (target - q_taken.detach()).abs()
