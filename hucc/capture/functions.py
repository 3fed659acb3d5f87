"""Captures a small function that an actor, or a learner's `prepare`, calls many times."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from hucc import _native
from hucc.capture.checking import Result, repeat_and_compare
from hucc.capture.declarations import CallWatcher
from hucc.capture.program import Program, build_program
from hucc.capture.recorder import Recorder
from hucc.capture.trace import NotCapturableError
from hucc.core.torch_private import module_hooks

_is_allowed: ContextVar[bool] = ContextVar("may_capture", default=False)


@contextlib.contextmanager
def allowing_capture(is_allowed: bool) -> Iterator[None]:
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def may_capture() -> bool:
    """Whether this thread works for a run whose settings allow captures on the CPU."""
    return _is_allowed.get()


class CapturedFunction:
    """A function that reads fixed tensors on the CPU. It runs as a program if it can.

    Args:
        function: It returns tensors by name. A later call may overwrite them.
        network: The network that it runs. Its tensors may change between calls only in place.

    Attributes:
        refusal: Why it runs in torch, once that is known.
    """

    def __init__(self, function: Callable[[], dict[str, Tensor]], network: nn.Module) -> None:
        self._function, self._modules = function, list(network.modules())
        self._program: Program | None = None
        self.refusal: str | None = None

    def __call__(self) -> dict[str, Tensor]:
        if self.refusal:
            return self._function()
        if not self._program:
            return self._capture()
        self._program.draw_noise()
        self._program.native.run()
        return self._results

    def _capture(self) -> dict[str, Tensor]:
        recorder = Recorder(torch.device("cpu"))
        if sys.gettrace() or sys.getprofile() or any(map(module_hooks, self._modules)):
            self.refusal = "a hook, a debugger or a profiler would be skipped"
            return self._function()
        with CallWatcher(self._modules, recorder.refuse).watching():
            self._results = recorder.record(self._function)
        try:
            if recorder.trace.refusal:
                raise NotCapturableError(recorder.trace.refusal)
            kernels = _native.instruction_sets()[0], _native.ThreadPool(1)
            program = build_program(recorder.trace, *kernels)
            results = [Result(name, each, each) for name, each in self._results.items()]
            weights = self._modules[0].parameters()
            if difference := repeat_and_compare(recorder.trace, program, results, weights):
                raise NotCapturableError(f"the record and torch disagreed on {difference}")
            self._program = program
        except NotCapturableError as error:
            self.refusal = str(error)
        return self._results
