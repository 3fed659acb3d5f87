"""The learner's clock, which keeps each schedule's value in a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hucc.core.schedules import Clock, Schedule


class LearnerClock(Clock):
    """Counts the steps of all ranks together, so that all of them use the same values."""

    def __init__(self, max_steps: int, device: torch.device, counts_updates: bool = False) -> None:
        super().__init__(max_steps)
        self._device, self._counts_updates = device, counts_updates
        self._tensors: dict[object, tuple[Schedule, Tensor]] = {}

    def changing_in_bursts(self) -> list[tuple[Schedule, Tensor]]:
        """Returns the schedules read so far that each update moves, with their values' tensors."""
        return [*self._tensors.values()] if self._counts_updates else []

    def advance_to(self, steps: int) -> None:
        if steps != self.steps:
            self.steps = steps
            for schedule, tensor in self._tensors.values():
                tensor.fill_(self.number_of(schedule))

    def number_of(self, schedule: Schedule) -> float:
        return schedule.value_at(self.steps, self.max_steps)

    def numbers_of(self, schedule: Schedule, updates: Sequence[int]) -> list[float]:
        """Returns the value in the updates of a burst, which have these numbers of earlier ones."""
        if self._counts_updates:
            return [schedule.value_at(count, self.max_steps) for count in updates]
        return [self.number_of(schedule)] * len(updates)

    def value_of(self, schedule: Schedule) -> Tensor:
        # Hashing the schedule itself would call pydantic's code, which a capture cannot follow.
        if (key := (schedule.kind, schedule.values, schedule.at)) not in self._tensors:
            with torch.inference_mode(False):
                tensor = torch.full((), self.number_of(schedule), device=self._device)
            self._tensors[key] = schedule, tensor
        return self._tensors[key][1].clone()  # the caller may go on with `*=`, as on a number
