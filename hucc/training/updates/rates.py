"""Scheduled learning rates, which a record must read from tensors."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hucc.capture.trace import Buffer, Call, NotCapturableError, View, tensor_bytes
from hucc.training.parts import TrainingSetup
from hucc.training.updates.recording import RecordedUpdate

# For each optimiser: the operations that change the parameters, each with the position or keyword
# of its argument that holds the learning rate.
_STEPS: dict[type, dict[str, int | str]] = {
    torch.optim.Adam: {"_fused_adam_": "lr", "_fused_adamw_": "lr"},
    torch.optim.SGD: {"_foreach_add_": "alpha"},
    torch.optim.RMSprop: {"_foreach_addcdiv_": 3, "_foreach_add_": "alpha"},
}


class Rates:
    """Holds the rate of each parameter group that has a schedule.

    Attributes:
        tensor: The rates for the next run of a record, each with the sign that its operation takes.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self._schedules = setup.rate_schedules
        self.tensor = torch.zeros(len(self.groups), device=setup.device)

    @property
    def groups(self) -> list[tuple[torch.optim.Optimizer, dict[str, Any]]]:
        optimizers = (each.optimizer for each in self._schedules)
        return [(each, group) for each in optimizers for group in each.param_groups]

    def values(self, updates: Sequence[int]) -> NDArray[np.float32]:
        """Returns `tensor` for each of these numbers of earlier updates, as [updates, groups]."""
        rates = [
            np.multiply(each.factors(updates), _sign(each.optimizer) * group["initial_lr"])
            for each in self._schedules
            for group in each.optimizer.param_groups
        ]
        return np.array(rates, np.float32).T

    def load(self) -> None:
        """Fills `tensor` with the rates that the optimisers have now."""
        for index, (optimizer, group) in enumerate(self.groups):
            self.tensor[index].fill_(_sign(optimizer) * group["lr"])  # a copy would wait for a GPU

    @contextlib.contextmanager
    def replaced_by(self, rates: Sequence[Any]) -> Iterator[None]:
        """Gives the optimisers these rates within the block."""
        own = [(group, group["lr"]) for _, group in self.groups]
        for (group, _), rate in zip(own, rates, strict=True):
            group["lr"] = rate
        try:
            yield
        finally:
            for group, rate in own:
                group["lr"] = rate

    def substitute(self, recorded: RecordedUpdate) -> None:
        """Makes the optimisers' steps in the trace read their rates from `tensor`.

        Raises:
            NotCapturableError: If an optimiser with a schedule is of an unknown kind.
        """
        trace, on_cpu = recorded.trace, self.tensor.is_cpu
        buffer = Buffer(self.tensor.nbytes, tensor_bytes(self.tensor) if on_cpu else None)
        for index, (optimizer, group) in enumerate(self.groups):
            places = next((_STEPS[each] for each in _STEPS if isinstance(optimizer, each)), {})
            addresses = {each.untyped_storage().data_ptr() for each in group["params"] if on_cpu}
            rate = View(buffer, torch.float32, (), (), index)
            for number in itertools.chain(*recorded.steps[optimizer]):
                call = trace.calls[number]
                if call.name == f"{type(optimizer).__name__}.step":  # one call to torch
                    own = next(i for i, each in enumerate(optimizer.param_groups) if each is group)
                    call.arguments[0][own] = rate
                elif not (places and (on_cpu or isinstance(optimizer, torch.optim.Adam))):
                    raise NotCapturableError(f"its {type(optimizer).__name__} has a schedule")
                elif call.name in places and (
                    not on_cpu or _address(call.arguments[0][0]) in addresses
                ):
                    trace.calls[number] = _with_argument(call, places[call.name], rate)


def _sign(optimizer: torch.optim.Optimizer) -> int:
    return 1 if isinstance(optimizer, torch.optim.Adam) else -1


def _address(view: View) -> int | None:
    return None if view.buffer.memory is None else int(view.buffer.memory.ctypes.data)


def _with_argument(call: Call, place: int | str, value: Any) -> Call:
    if isinstance(place, str):
        return call._replace(keywords=call.keywords | {place: value})
    return call._replace(arguments=(*call.arguments[:place], value))
