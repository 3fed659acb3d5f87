"""The learned weight of a policy's entropy."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hucc.core.schedules import Schedule
from hucc.models.adam import Adam
from hucc.models.restarting import restart_optimizer


class Temperature:
    """Entropy temperatures, whose logarithms Adam tunes toward a target (Haarnoja et al., 2018).

    Attributes:
        log: The logarithms, [count].
    """

    def __init__(
        self, initial: float, rate: Schedule, device: torch.device, count: int = 1
    ) -> None:
        self._first = math.log(initial)
        self.log = torch.full((count,), self._first, device=device)
        self._rate, self._top_rate = rate, max(rate.values)
        self._optimizer = Adam([self.log], self._top_rate)

    @property
    def value(self) -> Tensor:
        return self.log.exp()

    def fit(self, excess_entropy: Tensor) -> None:
        """Takes one step, given the entropy minus its target for each temperature, [count]."""
        self.log.grad = excess_entropy.detach()
        if self._rate.is_constant or not self._top_rate:
            self._optimizer.step()
            return
        # Adam's step is in proportion to its rate, so a lower rate takes a share of the step.
        before = self.log.clone()
        self._optimizer.step()
        self.log.copy_(before + (self.log - before) * (self._rate.now() / self._top_rate))

    def reset_parameters(self) -> None:
        self.log.fill_(self._first)
        restart_optimizer(self._optimizer, [self.log])

    def state_dict(self) -> dict[str, Any]:
        return {"log_temperatures": self.log, "temperature_optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.log.copy_(state["log_temperatures"])
        self._optimizer.load_state_dict(state["temperature_optimizer"])
