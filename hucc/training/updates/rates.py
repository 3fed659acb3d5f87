"""Scheduled learning rates, which a record must read from tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hucc.capture.trace import Buffer, Call, NotCapturableError, View, tensor_bytes
from hucc.models.adam import Adam
from hucc.training.setup import TrainingSetup
from hucc.training.updates.recording import RecordedUpdate

# For each optimiser: the operation that changes the parameters, the position or keyword of its
# argument that holds the learning rate, and that argument's sign.
_STEPS: dict[type, tuple[str, int | str, int]] = {
    Adam: ("_fused_adam_", "lr", 1),
    torch.optim.SGD: ("_foreach_add_", "alpha", -1),
    torch.optim.RMSprop: ("_foreach_addcdiv_", 3, -1),
}


class Rates:
    """Holds the rate of each parameter group that has a schedule.

    Attributes:
        tensor: The rates for the next run of a record. On the CPU, each has its optimiser's sign.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self.groups = [
            (each, each.optimizer, group)
            for each in setup.rate_schedules
            for group in each.optimizer.param_groups
        ]
        self.tensor = torch.zeros(len(self.groups), device=setup.device)

    @property
    def dicts(self) -> list[dict[str, Any]]:
        return [group for _, _, group in self.groups]

    def values(self, updates: Sequence[int]) -> NDArray[np.float32]:
        """Returns `tensor` for each of these numbers of earlier updates, as [updates, groups]."""
        starts = [(s, _STEPS[type(o)][2] * group["initial_lr"]) for s, o, group in self.groups]
        rates = [[factor * lr for factor in s.factors(updates)] for s, lr in starts]
        return np.array(rates, np.float32).reshape(len(starts), len(updates)).T

    def load(self, updates: int) -> None:
        for element, value in zip(self.tensor, self.values([updates])[0].tolist(), strict=True):
            element.fill_(value)  # which does not wait for a GPU, as a copy would

    def substitute(self, recorded: RecordedUpdate) -> None:
        """Makes the optimisers' steps in the trace read their rates from `tensor`.

        Raises:
            NotCapturableError: If an optimiser with a schedule is of an unknown kind.
        """
        trace, on_cpu = recorded.trace, self.tensor.is_cpu
        buffer = Buffer(self.tensor.nbytes, tensor_bytes(self.tensor) if on_cpu else None)
        for index, (_, optimizer, group) in enumerate(self.groups):
            is_fused = group.get("fused")
            if type(optimizer) not in _STEPS or not (is_fused or (group.get("foreach") and on_cpu)):
                raise NotCapturableError(f"its {type(optimizer).__name__} has a schedule")
            name, place, _ = _STEPS[type(optimizer)]
            addresses = {each.untyped_storage().data_ptr() for each in group["params"] if on_cpu}
            rate = View(buffer, torch.float32, (), (), index)
            for number in itertools.chain(*recorded.steps[optimizer]):
                call = trace.calls[number]
                if call.name == name and (
                    not on_cpu or _address(call.arguments[0][0]) in addresses
                ):
                    trace.calls[number] = _with_argument(call, place, rate)


def _address(view: View) -> int | None:
    return None if view.buffer.memory is None else int(view.buffer.memory.ctypes.data)


def _with_argument(call: Call, place: int | str, value: Any) -> Call:
    if isinstance(place, str):
        return call._replace(keywords=call.keywords | {place: value})
    return call._replace(arguments=(*call.arguments[:place], value))
