"""The losses of ReBeL. B is the batch size, H the number of hands and A the number of actions."""

import torch
from torch import Tensor
from torch.nn import functional


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Returns x^2 for an error x with |x| <= 1, and 2|x| - 1 otherwise. All tensors are [B, H]."""
    assert values.shape == targets.shape
    return 2 * functional.huber_loss(values, targets, reduction="none")


def policy_loss(logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
    """Returns KL(target || policy) for each hand: [B, H].

    `logits` and `targets` are [B, H, A], and `legal` is bool [B, A]. The targets are normalised
    here, so they may be stored as bytes.
    """
    assert logits.shape == targets.shape
    log_chances = logits.masked_fill(~legal.unsqueeze(1), -1e9).log_softmax(2)
    targets = targets.float()
    targets = targets / targets.sum(2, keepdim=True)
    return (torch.xlogy(targets, targets) - targets * log_chances).sum(2)
