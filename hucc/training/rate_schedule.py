"""Applies the schedules of `optim` to an optimiser."""

import logging
from collections.abc import Sequence

import torch

from hucc.models.optim import OptimConfig
from hucc.training.clock import LearnerClock

log = logging.getLogger(__name__)

# A key of a parameter group, and so of a checkpoint. It says that "lr" is the user's own rate.
_IS_USERS = "lr_is_users"


class RateSchedule:
    """Sets an optimiser's rates to their initial values times the schedules' factor.

    If other code sets a rate too, such as a torch scheduler, that rate is left as it is, and is
    multiplied by the factor only for the duration of each step.
    """

    def __init__(
        self, settings: OptimConfig, optimizer: torch.optim.Optimizer, clock: LearnerClock
    ) -> None:
        self.optimizer, self._settings, self._clock = optimizer, settings, clock
        self._last_set: list[float] | None = None
        self._factor, self.multiplies_users_rate = 1.0, False

    def factors(self, updates: Sequence[int]) -> list[float]:
        """Returns the factor for each of these numbers of earlier updates."""
        by_steps = self._clock.numbers_of(self._settings.lr_schedule, updates)
        if not (self._settings.lr_ramp or self._settings.lr_drops):
            return by_steps
        pairs = zip(by_steps, updates, strict=True)
        return [factor * self._settings.rate_factor(count) for factor, count in pairs]

    def apply(self, updates: int) -> None:
        """Prepares the next update, given the number of updates so far."""
        (self._factor,), groups = self.factors([updates]), self.optimizer.param_groups
        if not self.multiplies_users_rate and self._is_set_by_user():
            self._add_hooks()
        if not self.multiplies_users_rate:
            for group in groups:
                group["lr"] = self._factor * group.setdefault("initial_lr", group["lr"])
            self._last_set = [group["lr"] for group in groups]

    def _is_set_by_user(self) -> bool:
        groups = self.optimizer.param_groups
        # torch's schedulers replace the optimiser's `step`.
        if _IS_USERS in groups[0] or hasattr(self.optimizer.step, "_wrapped_by_lr_sched"):
            return True
        pairs = zip(groups, self._last_set or (), strict=False)
        return any(group["lr"] != rate for group, rate in pairs)

    def _add_hooks(self) -> None:
        groups, own = self.optimizer.param_groups, list[float]()
        for group, rate in zip(groups, self._last_set or (), strict=False):
            if group["lr"] == rate:
                group["lr"] = group["initial_lr"]
        groups[0][_IS_USERS] = self.multiplies_users_rate = True

        def scale(optimizer: torch.optim.Optimizer, *_: object) -> None:
            own[:] = (group["lr"] for group in optimizer.param_groups)
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * self._factor

        def restore(optimizer: torch.optim.Optimizer, *_: object) -> None:
            for group, rate in zip(optimizer.param_groups, own, strict=True):
                group["lr"] = rate

        self.optimizer.register_step_pre_hook(scale)
        self.optimizer.register_step_post_hook(restore)
        log.info("Your code sets a learning rate, which the schedules under `optim` now multiply.")
