"""The forms in which a critic can give a value. N is the number of critics, and B the batch size.

A critic's prediction is [N, B] for the scalar head, and [N, B, atoms] for the others. A target has
no axis of critics.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional


class ValueHead(ABC):
    def prediction(self, outputs: Tensor) -> Tensor:
        """Returns the prediction that a network's outputs, [N, B, outputs], stand for."""
        return outputs

    @abstractmethod
    def value(self, prediction: Tensor) -> Tensor:
        """Returns the expected return, [N, B]."""

    def lowest(self, prediction: Tensor) -> Tensor:
        """Returns, for each item, the whole prediction of the critic with the lowest value."""
        critic = self.value(prediction).argmin(0, keepdim=True)
        return prediction.gather(0, critic.unsqueeze(2).expand(1, *prediction.shape[1:]))[0]

    @abstractmethod
    def target(self, reward: Tensor, discount: Tensor, later: Tensor) -> Tensor:
        """Returns the target for reward + discount * later, where `later` is one prediction."""

    def target_value(self, target: Tensor) -> Tensor:
        """Returns a target's expected return, [B]."""
        return self.value(target)

    def target_shape(self, size: int, target: Tensor) -> tuple[int, ...]:
        """Returns the shape that this target for `size` items should have."""
        return (size,)

    @abstractmethod
    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Returns the loss of each critic on each item, [N, B]."""


class ScalarHead(ValueHead):
    """The expected return itself, fitted by squared error."""

    def prediction(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(2)

    def value(self, prediction: Tensor) -> Tensor:
        return prediction

    def lowest(self, prediction: Tensor) -> Tensor:
        return prediction.amin(0)

    def target(self, reward: Tensor, discount: Tensor, later: Tensor) -> Tensor:
        return torch.addcmul(reward, discount, later)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(prediction, target.expand_as(prediction), reduction="none")


class CategoricalHead(ValueHead):
    """Logits over evenly spaced returns, fitted by cross-entropy (Bellemare et al., 2017).

    A target holds probabilities.

    Attributes:
        returns: The return that each atom stands for.
    """

    def __init__(self, atoms: int, low: float, high: float, device: torch.device) -> None:
        self.returns = torch.linspace(low, high, atoms).to(device)
        self._low, self._spacing = low, (high - low) / (atoms - 1)

    def value(self, prediction: Tensor) -> Tensor:
        return self.target_value(prediction.softmax(-1))

    def target(self, reward: Tensor, discount: Tensor, later: Tensor) -> Tensor:
        """Moves each atom, and splits its probability between the two atoms around it."""
        last = len(self.returns) - 1
        moved = torch.addcmul(reward[:, None], discount[:, None], self.returns)
        position = ((moved - self._low) / self._spacing).clamp(0, last)
        # Whatever a NaN becomes here, it is a valid index, and the NaN still reaches the loss.
        below = position.long().clamp(0, last - 1)
        probabilities = later.softmax(1)
        upper_share = probabilities * (position - below)
        target = torch.zeros_like(probabilities).scatter_add(1, below, probabilities - upper_share)
        return target.scatter_add(1, below + 1, upper_share)

    def target_value(self, target: Tensor) -> Tensor:
        return (target * self.returns).sum(-1)

    def target_shape(self, size: int, target: Tensor) -> tuple[int, ...]:
        return size, len(self.returns)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        return -(target * prediction.log_softmax(2)).sum(2)


class QuantileHead(ValueHead):
    """Quantiles of the return, fitted by the quantile Huber loss (Dabney et al., 2018).

    A target holds any number of equally likely returns. The loss is a mean over all pairs.
    """

    def __init__(self, atoms: int, device: torch.device) -> None:
        self.levels = (torch.arange(atoms, device=device) + 0.5) / atoms

    def value(self, prediction: Tensor) -> Tensor:
        return prediction.mean(-1)

    def target(self, reward: Tensor, discount: Tensor, later: Tensor) -> Tensor:
        return torch.addcmul(reward[:, None], discount[:, None], later)

    def target_shape(self, size: int, target: Tensor) -> tuple[int, ...]:
        return size, len(self.levels) if getattr(target, "ndim", 0) != 2 else target.shape[1]

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        quantiles, returns = torch.broadcast_tensors(prediction[..., None], target[:, None])
        levels = self.levels[:, None]
        weights = torch.where(returns < quantiles, 1 - levels, levels)
        return (weights * functional.huber_loss(quantiles, returns, reduction="none")).mean((2, 3))
