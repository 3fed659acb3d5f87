"""Records a network, or an agent's `act` or `greedy`, so that it runs without Python."""

import contextlib
import math
import pickle
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from hucc import _native
from hucc.capture.checking import restore
from hucc.capture.driver import Record, record_call
from hucc.capture.shared_function import SharedFunction, Sized
from hucc.capture.trace import NotCapturableError, Signature, first_difference
from hucc.core.schedules import Clock, Schedule
from hucc.core.spaces import MASK_KEY, Arrays, Field, Fields, Layout
from hucc.core.tensors import Tensors
from hucc.models.copying import frozen_copy
from hucc.models.encoder import Encoding
from hucc.models.plain_attributes import plain_tensors
from hucc.models.precision import user_hooks
from hucc_launch.common.errors import one_line

_MAX_ROWS = 96  # of a block, so that a small network's activations stay in the L1 cache
# A call with few rows gets a second record, unless that would hold many more re-laid weights.
_SMALL_SHARE, _MAX_WEIGHTS_FOR_TWO = 8, 1_000_000
_LAST_STEP = 2**53
_LOCK = threading.Lock()  # a recording borrows torch's global generator
_PLAIN_VALUES = (int, float, str, np.random.Generator, np.random.RandomState, random.Random)


class Computation(NamedTuple):
    """A function of a module, from named rows to named rows.

    Attributes:
        name: For the log, and to tell it from others.
        path: That of the module in the model, or "" for the whole model.
        call: It gets the module in eval mode, and the inputs.
        layout: That of the observation, whose fields are the first inputs.
        state: Returns the other inputs, for a number of rows, as they may be at a start.
        outputs: What `call` returns.
        owners: The objects other than modules whose code it runs, such as an agent.
    """

    name: str
    path: str
    call: Callable[[Any, Tensors], Mapping[str, Tensor]]
    layout: Layout
    state: Callable[[int], Arrays]
    outputs: Fields
    owners: Sequence[Any] = ()

    @property
    def inputs(self) -> Fields:
        return self.layout.fields | {k: Field.of_rows(rows) for k, rows in self.state(1).items()}

    def require_shapes(self, results: Mapping[str, Tensor], rows: int) -> None:
        for name, field in self.outputs.items():
            found = tuple(results[name].shape) if name in results else "nothing"
            if found != (shape := (rows, *field.shape)):
                raise ValueError(f"{self.name} should give {name} {shape}, not {found}")


class _InputClock(Clock):
    """Gives each schedule's value as a tensor, which is a further input of the function."""

    def __init__(self, clock: Clock, inputs: Tensors, schedules: dict[str, Schedule]) -> None:
        super().__init__(clock.max_steps, ranks=clock.ranks)
        self._inputs, self._schedules = inputs, schedules

    def value_of(self, schedule: Schedule) -> Any:
        name = f"schedule {schedule.kind} {schedule.values} {schedule.at}"
        if name not in self._inputs:
            rows = len(next(iter(self._inputs.values())))
            value = schedule.value_at(self.max_steps / 2, self.max_steps)
            self._inputs[name], self._schedules[name] = torch.full((rows,), float(value)), schedule
        return self._inputs[name][0].clone()  # the caller may go on with `*=`, as on a number

    def steps_so_far(self) -> Any:
        return self.value_of(Schedule(values=(0, _LAST_STEP / self.ranks), at=(0, _LAST_STEP)))


def record_computation(
    computation: Computation,
    model: nn.Module,
    locker: _native.ModelLocker,
    rows: int,
    clock: Clock | None,
    bfloat16: bool = False,
) -> tuple[SharedFunction, dict[str, Schedule]]:
    """Records the computation on made-up inputs, and compares the record with torch.

    Args:
        computation: None of its code runs unless that is declared capturable.
        model: It is copied, and the copy takes the locker's weights.
        locker: It has the model's tensors, by name.
        rows: How many most calls will have.
        clock: That of the run, or None outside training.
        bfloat16: Whether wide matrix products round their operands.

    Returns:
        The function, and the schedules that it needs as further inputs, by name.

    Raises:
        NotCapturableError: It must run in torch.
    """
    for owner in computation.owners:
        if reason := getattr(owner, "prefers_torch", None):
            raise NotCapturableError(reason)
    original = model.get_submodule(computation.path)
    for path, each in original.named_modules(prefix=computation.path):
        if user_hooks(each):
            raise NotCapturableError(f"{path or 'the model'} has a hook")
    module = frozen_copy(original, torch.device("cpu"))
    weights = _published_tensors(module, model, computation.path)
    for tensor in weights.values():
        tensor.data = tensor.data.contiguous()
    sizes = [math.ceil(rows / math.ceil(rows / _MAX_ROWS))]
    is_small = sum(each.numel() for each in weights.values()) <= _MAX_WEIGHTS_FOR_TWO
    if clock and is_small and sizes[0] >= _SMALL_SHARE:
        sizes.append(sizes[0] // _SMALL_SHARE)
    schedules: dict[str, Schedule] = {}
    with _LOCK, torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        records = [_record(computation, module, n, clock, schedules, bfloat16) for n in sizes]
    if any(list(each.inputs) != list(records[0].inputs) for each in records):
        raise NotCapturableError("the schedules that it uses depend on the number of rows")
    return SharedFunction(records, weights, locker, _native.instruction_sets()[0]), schedules


def _published_tensors(module: nn.Module, model: nn.Module, path: str) -> Tensors:
    """Returns the tensors of a copy of the module at `path`, by their names in the locker."""
    state = module.state_dict(prefix=path and f"{path}.", keep_vars=True)
    # A module that several networks share publishes its plain tensors under its first path.
    modules = dict(model.named_modules())
    copy_of = dict(zip(model.get_submodule(path).modules(), module.modules(), strict=True))
    plain = plain_tensors({name: copy_of[m] for name, m in modules.items() if m in copy_of})
    state |= {name: plain[name] for name in plain_tensors(modules) if name in plain}
    return {name: each for name, each in state.items() if isinstance(each, Tensor)}


def _record(
    computation: Computation,
    module: nn.Module,
    rows: int,
    clock: Clock | None,
    schedules: dict[str, Schedule],
    bfloat16: bool,
) -> Sized:
    """A user's code is recorded until two calls do the same. The first may have filled a cache."""
    generator = np.random.default_rng(0)
    state = computation.state(rows)
    inputs = {
        name: torch.empty(rows, *shape, dtype=getattr(torch, dtype))
        for name, (shape, dtype) in computation.inputs.items()
    }
    given, parts = dict(inputs), [*computation.owners, *module.modules()]

    def call() -> Tensors:
        with _InputClock(clock, inputs, schedules).in_use() if clock else contextlib.nullcontext():
            results = computation.call(module, {k: each.detach() for k, each in given.items()})
        computation.require_shapes(results, rows)
        return {
            name: results[name].to(getattr(torch, field.dtype)).contiguous()
            for name, field in computation.outputs.items()
        }

    earlier: Any = None
    for _ in range(3):
        count = len(inputs)
        for name, array in (_observations(computation.layout, rows, generator) | state).items():
            inputs[name].numpy()[...] = array
        try:
            recording = record_call(call, parts, stops=True)
        except NotCapturableError:
            raise
        except Exception as error:  # if real inputs cause it too, torch will raise it again
            raise NotCapturableError(f"it fails on made-up inputs ({one_line(error)})") from error
        trace, outputs = recording.trace, recording.outputs
        if trace.refusal:
            raise NotCapturableError(trace.refusal)
        state = {k: outputs.get(f"next.{k}", inputs[k]).numpy().copy() for k in state}
        # hucc's own code is known to repeat, once the tensors of its schedules are there.
        if recording.user_code or len(inputs) > count:
            signature, values = trace.signature(), _python_values(parts)
            reason, earlier = _difference(earlier, signature, values), (signature, values)
            if reason:
                restore(trace.before)
                continue
        record = Record(recording, module.parameters, bfloat16=bfloat16, relays_weights=True)
        restore(trace.before)
        return Sized(set(trace.before), record.program, inputs, outputs)
    raise NotCapturableError(reason)


def _difference(earlier: Any, signature: Signature, values: bytes) -> str | None:
    """Returns a clause, unless a call is known to have done what the one before it did."""
    if earlier is None:
        return "it has run only once"
    if line := first_difference(earlier[0], signature):
        return f"{line} does not do the same in each call"
    if earlier[1] != values:
        return "it changes an attribute, or draws from a generator that is not torch's"
    return None


def _observations(layout: Layout, rows: int, generator: np.random.Generator) -> Arrays:
    """Returns random observations from the space, in which every action is allowed."""
    arrays = {}
    for name, (path, space) in layout.leaves.items():
        shape, dtype = layout.fields[name]
        low, high, size = np.zeros(()), np.ones(()), (rows, *shape)
        if path[-1:] == (MASK_KEY,):
            low = high
        elif isinstance(space, Box):
            reach = 1 if dtype == "float32" else 255
            low, high = (np.clip(each, space.low, space.high) for each in (-reach, reach))
        elif (encoding := Encoding.of(space)).classes:
            low = np.reshape(encoding.starts, shape)
            high = low + np.reshape(encoding.classes, shape) - 1
        values = low + generator.random(size, np.float32) * (high.astype(float) - low)
        arrays[name] = (values if dtype == "float32" else values.round()).astype(dtype)
    return arrays


def _python_values(parts: Sequence[Any]) -> bytes:
    """Returns what a user's code is most likely to change, and a record would not."""
    attributes = (value for part in parts if part is not None for value in vars(part).values())
    plain = [value for value in attributes if isinstance(value, _PLAIN_VALUES)]
    return pickle.dumps([plain, random.getstate(), np.random.get_state()])
