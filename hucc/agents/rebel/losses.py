"""The mathematics of ReBeL. B is the batch, H the hands and A the actions."""

import torch
from torch import Tensor
from torch.nn import functional


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """x^2 up to an error of 1, and 2|x| - 1 beyond it. All are [B, H]."""
    assert values.shape == targets.shape
    return 2 * functional.huber_loss(values, targets, reduction="none")


def policy_loss(logits: Tensor, targets: Tensor, legal: Tensor) -> Tensor:
    """The KL divergence of each hand's policy from its target: [B, H].

    `logits` and `targets` are [B, H, A], and `legal` is bool [B, A]. Targets need only be in
    proportion, so they may be bytes.
    """
    assert logits.shape == targets.shape
    log_chances = logits.masked_fill(~legal.unsqueeze(1), -1e9).log_softmax(2)
    targets = targets.float()
    targets = targets / targets.sum(2, keepdim=True)
    return (torch.xlogy(targets, targets) - targets * log_chances).sum(2)
