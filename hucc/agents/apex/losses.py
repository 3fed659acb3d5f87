"""The Q-values in the losses of Ape-X.

B is the batch size and A the number of actions. A mask is bool [B, A], true for legal actions.
"""

import torch
from torch import Tensor


def dueling_q(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Returns dueling Q-values [B, A] (Wang et al., 2016).

    `scores` is [B, 1 + A], with the state value followed by the advantages. The result is value +
    mask * advantage - mean(mask * advantage).
    """
    value, advantage = scores.split_with_sizes((1, scores.shape[1] - 1), 1)
    if mask is not None:
        advantage = advantage * mask
    return advantage + value.sub(advantage.sum(1, keepdim=True), alpha=1 / advantage.shape[1])


def best_action(q: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the index of the legal action with the largest Q-value: [B, A] -> [B]."""
    return (q if mask is None else q.masked_fill(~mask, -torch.inf)).argmax(1)


def value_of(q: Tensor, action: Tensor) -> Tensor:
    """Selects the Q-value of each row's action: [B, A] and [B] -> [B]."""
    return q.gather(1, action.unsqueeze(1)).squeeze(1)
