"""Records a call, builds its program, and checks that against torch. Every record is made so."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from hucc import _native
from hucc.capture.checking import Result, repeat_and_compare, restore, snapshot
from hucc.capture.declarations import CallWatcher
from hucc.capture.program import build_program
from hucc.capture.recorder import Recorder
from hucc.capture.trace import NotCapturableError, Trace, first_difference
from hucc_launch.common.errors import one_line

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


class NamedTensors(Protocol):
    def items(self) -> Iterable[tuple[str, Tensor]]: ...


OutputsT = TypeVar("OutputsT", bound=NamedTensors)


class Gradient(NamedTuple):
    name: str
    parameter: Tensor
    values: Tensor


@dataclass
class Recording(Generic[OutputsT]):
    """One call, which torch has made."""

    trace: Trace
    outputs: OutputsT
    user_code: dict[CodeType, dict[str, Any]]  # what took part, each with its global variables
    gradients: Sequence[Gradient]

    def undo(self) -> None:
        restore(self.trace.before)
        for generator, state in self.trace.generators.values():
            generator.set_state(state)


def record_call(
    function: Callable[[], OutputsT],
    parts: Iterable[object],
    recorder: Recorder | None = None,
    declares_all: bool = False,
    stops: bool = False,
) -> Recording[OutputsT]:
    """Calls the function. Its trace has a refusal if a record may not replace it.

    Args:
        function: It may run the methods of `parts`.
        parts: Objects such as an agent and its modules.
        recorder: By default, a new one for the CPU.
        declares_all: Whether all code counts as declared.
        stops: Whether to raise NotCapturableError before any undeclared code runs.
    """
    recorder = recorder or Recorder(torch.device("cpu"))

    def refuse(reason: str) -> None:
        recorder.refuse(reason)
        if stops:
            raise NotCapturableError(reason)

    watcher = CallWatcher(parts, refuse, declares_all)
    with watcher.watching():
        outputs = recorder.record(function)
    return Recording(recorder.trace, outputs, watcher.user_code, ())


class Record(Generic[OutputsT]):
    """Builds the program of a call that torch has just made, and makes that call again as a check.

    Args:
        recording: The call. Each run overwrites its outputs.
        inputs: Returns the tensors that a check may disturb, such as the weights and the batch.
        kernels: The instruction set and the threads. By default, the best one and a single thread.
        bfloat16: See `build_program`.
        relays_weights: See `build_program`.

    Raises:
        NotCapturableError: If the core cannot repeat the call. Then torch's results remain.
    """

    def __init__(
        self,
        recording: Recording[OutputsT],
        inputs: Callable[[], Iterable[Tensor]],
        kernels: tuple[str, _native.ThreadPool] | None = None,
        bfloat16: bool = False,
        relays_weights: bool = False,
    ) -> None:
        if (trace := recording.trace).refusal:
            raise NotCapturableError(trace.refusal)
        kernels = kernels or (_native.instruction_sets()[0], _native.ThreadPool(1))
        self.outputs, self._gradients, self._inputs = recording.outputs, recording.gradients, inputs
        self.signature, self._lasting = trace.signature(), trace.lasting
        self.generators = [each for each, _ in trace.generators.values()]
        self.program = build_program(trace, *kernels, bfloat16, relays_weights)
        if difference := self._compare(recording):
            raise NotCapturableError(difference)

    def run(self) -> None:
        self.program.draw_noise()
        self.program.native.run()

    def repeat(self, recording: Recording[OutputsT]) -> str | None:
        """Makes again the call that torch has just made, which has this record's signature.

        Returns None if the results agree, and then the record's remain. Otherwise it returns a
        clause about the difference, and torch's remain.
        """
        if not (difference := self._compare(recording)):
            for own, other in zip(self._gradients, recording.gradients, strict=False):
                if own.parameter.grad is other.values:
                    own.parameter.grad = own.values
        return difference

    def difference(self, recording: Recording[OutputsT]) -> str | None:
        """Returns a clause about how the operations or the results of a later call differ."""
        if line := first_difference(self.signature, recording.trace.signature()):
            return f"{line} no longer does what was recorded"
        return self._compare(recording)

    def _compare(self, recording: Recording[OutputsT]) -> str | None:
        theirs, ours = list(recording.outputs.items()), list(self.outputs.items())
        if [name for name, _ in theirs] != [name for name, _ in ours]:
            return "the record and torch gave different outputs"
        results = [Result(*other, own) for other, (_, own) in zip(theirs, ours, strict=True)]
        results += [
            Result(f"the gradient of {own.name}", other.values, own.values, own.parameter)
            for own, other in zip(self._gradients, recording.gradients, strict=False)
            if own.parameter is other.parameter
        ]
        difference = repeat_and_compare(recording.trace, self.program, results, self._inputs())
        return difference and f"the record and torch disagreed on {difference}"

    def rehearse(self, record: Callable[[], Recording[OutputsT]]) -> str | None:
        """Lets torch and the program each make a call, and undoes it. Returns any difference."""
        with self._undoing() as undo:
            try:
                recording = record()
            except NotCapturableError as error:
                return str(error)
            except Exception as error:
                undo()
                return None if self._raises() else f"torch raised an error ({one_line(error)})"
            try:
                return self.difference(recording)
            finally:
                recording.undo()

    def _raises(self) -> bool:
        try:
            self.run()
        except Exception:
            return True
        return False

    @contextlib.contextmanager
    def _undoing(self) -> Iterator[Callable[[], None]]:
        memory = snapshot(self._lasting)
        states = [(each, each.get_state()) for each in self.generators]

        def undo() -> None:
            restore(memory)
            for generator, state in states:
                generator.set_state(state)

        try:
            yield undo
        finally:
            undo()
