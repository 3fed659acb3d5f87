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
        self,
        initial: float,
        rate: float,
        device: torch.device,
        count: int = 1,
        schedule: Schedule | None = None,
    ) -> None:
        """`schedule` is a factor on Adam's `rate`."""
        self._first, self._schedule = math.log(initial), schedule
        self.log = torch.full((count,), self._first, device=device)
        self._optimizer = Adam([self.log], rate)

    @property
    def value(self) -> Tensor:
        return self.log.exp()

    def fit(self, excess_entropy: Tensor) -> None:
        """Takes one step, given the entropy minus its target for each temperature, [count]."""
        self.log.grad = excess_entropy.detach()
        if self._schedule is None or self._schedule.values == (1,):
            self._optimizer.step()
            return
        # Adam's step is in proportion to its rate, so a lower rate takes a share of the step.
        before = self.log.clone()
        self._optimizer.step()
        self.log.copy_(before + (self.log - before) * self._schedule.now())

    def reset_parameters(self) -> None:
        self.log.fill_(self._first)
        restart_optimizer(self._optimizer, [self.log])

    def state_dict(self) -> dict[str, Any]:
        return {"log_temperatures": self.log, "temperature_optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.log.copy_(state["log_temperatures"])
        self._optimizer.load_state_dict(state["temperature_optimizer"])
