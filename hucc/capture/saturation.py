"""Shows how much a call's results depend on the last digit of functions that saturate.

Near 1, the derivative of tanh is 1 - y * y, of which few digits are left. So the core's gradient
may be far from torch's although their y differ only by rounding. Disturbing the call's inputs
cannot show that, because y then does not move.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from hucc import _native
from hucc.capture.program import build_program
from hucc.capture.trace import Call, Trace, View
from hucc.capture.values import Builder

_SATURATING = {"tanh", "sigmoid", "exp", "_softmax", "_safe_softmax"}
_LAST_DIGIT = torch.finfo(torch.float32).eps


class DisturbedProgram:
    """A trace's program, in which each result of such a function has a factor of about 1."""

    def __init__(self, trace: Trace) -> None:
        self._factors: list[Tensor] = []
        kernels = _native.instruction_sets()[0], _native.ThreadPool(1)
        self.program = build_program(trace, *kernels, after_call=self._add_factor)

    def _add_factor(self, builder: Builder, call: Call) -> None:
        result, saturates = call.result, call.name.removesuffix("_") in _SATURATING
        if saturates and isinstance(result, View) and result.dtype is torch.float32:
            self._factors.append(torch.ones(result.shape))
            value = builder.of(result)
            value.assign(value * builder.bound_to(self._factors[-1]))

    def disturbances(self, trials: int) -> Iterator[None]:
        """Draws new factors for each trial. Until then they are 1."""
        generator = torch.Generator().manual_seed(0)
        for _ in range(trials if self._factors else 0):
            for each in self._factors:
                each.copy_(1 - _LAST_DIGIT * torch.randint(2, each.shape, generator=generator))
            yield
