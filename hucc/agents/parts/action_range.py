from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from hucc.core.action_spaces import float32_bounds
from hucc.core.tensors import Constant


class ActionRange:
    """Maps between an env's actions and the flat vectors in [-1, 1] that the networks use."""

    def __init__(self, space: Space[Any], limit: float) -> None:
        """Makes infinite bounds finite, using `limit`.

        An infinite upper bound becomes max(low, 0) + limit, and an infinite lower bound becomes
        min(high, 0) - limit.
        """
        assert isinstance(space, Box)
        low, high = (each.astype(np.float64) for each in float32_bounds(space))
        huge = np.finfo(np.float32).max  # some envs use this value to mean infinity
        self.low = np.where(low > -huge, low, np.minimum(high, 0) - limit).astype(np.float32)
        self.high = np.where(high < huge, high, np.maximum(low, 0) + limit).astype(np.float32)
        self.shape, self.size = space.shape, len(low)
        self._low, self._high = Constant(self.low), Constant(self.high)
        half = self.high / 2 - self.low / 2
        self._middle, self._half = Constant(self.low / 2 + self.high / 2), Constant(half)
        self._inverse = Constant(np.divide(1, half, np.zeros_like(half), where=half > 0))

    def prepare(self, device: torch.device) -> None:
        """Copies the constants of `to_unit` to the device, so that its first call does not sync."""
        self._middle.on(device)
        self._inverse.on(device)

    def to_env(self, unit: Tensor) -> Tensor:
        middle, half, low, high = (
            each.on(unit.device) for each in (self._middle, self._half, self._low, self._high)
        )
        return torch.addcmul(middle, half, unit).clamp(low, high).reshape(-1, *self.shape)

    def to_unit(self, action: Tensor) -> Tensor:
        centred = action.reshape(-1, self.size) - self._middle.on(action.device)
        return centred * self._inverse.on(action.device)
