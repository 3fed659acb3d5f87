"""Records a function of tensors on the CPU, and checks its program against torch."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from hucc import _native
from hucc.capture.checking import Result, repeat_and_compare
from hucc.capture.declarations import CallWatcher
from hucc.capture.program import Program, build_program
from hucc.capture.recorder import Recorder
from hucc.capture.trace import NotCapturableError, Trace
from hucc.core.tensors import Tensors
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


def record_function(
    function: Callable[[], Tensors], parts: Iterable[object], stops: bool = False
) -> tuple[Trace, Tensors, bool]:
    """Calls the function. Returns its trace, its results, and whether a user's code has run.

    Args:
        function: It may run the methods of `parts`.
        parts: Objects such as an agent and its modules.
        stops: Whether to raise NotCapturableError before any undeclared code runs.
    """
    recorder = Recorder(torch.device("cpu"))

    def stop(reason: str) -> None:
        recorder.refuse(reason)
        raise NotCapturableError(reason)

    watcher = CallWatcher(parts, stop if stops else recorder.refuse)
    with watcher.watching():
        results = recorder.record(function)
    return recorder.trace, results, bool(watcher.user_code)


def checked_program(
    trace: Trace, results: Tensors, weights: Iterable[Tensor], **options: bool
) -> Program:
    """Returns the trace's program. Raises NotCapturableError unless it gives torch's results."""
    if trace.refusal:
        raise NotCapturableError(trace.refusal)
    program = build_program(trace, _native.instruction_sets()[0], _native.ThreadPool(1), **options)
    compared = [Result(name, each, each) for name, each in results.items()]
    if difference := repeat_and_compare(trace, program, compared, weights):
        raise NotCapturableError(f"the record and torch disagreed on {difference}")
    return program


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
        if sys.gettrace() or sys.getprofile() or any(map(module_hooks, self._modules)):
            self.refusal = "a hook, a debugger or a profiler would be skipped"
            return self._function()
        trace, self._results, _ = record_function(self._function, self._modules)
        try:
            self._program = checked_program(trace, self._results, self._modules[0].parameters())
        except NotCapturableError as error:
            self.refusal = str(error)
        return self._results
