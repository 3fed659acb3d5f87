"""Turns a trace into a program that the core can run."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hucc import _native
from hucc.capture.lowerings import lower
from hucc.capture.rewrites import rewrite
from hucc.capture.torch_calls import TorchCall
from hucc.capture.trace import Buffer, Bytes, Call, Noise, NotCapturableError, Trace
from hucc.capture.values import Builder, Step, Value

_ALIGNMENT = 64


class Program(NamedTuple):
    """A trace in the form that the core runs. It works on the memory of the recorded tensors."""

    native: _native.Program
    noise: Sequence[Noise]  # it reads each one's `drawn`, which must be filled before a run
    multiplications: int  # in its matrix products
    steps: Sequence[Step]  # one for each of its operations
    in_float32: "Program | None" = None  # if it uses bfloat16: the one to compare with torch

    @property
    def torch_calls(self) -> list[TorchCall]:
        called = (step.arguments[0] for step in self.steps if step.method == "call")
        return [each for each in called if isinstance(each, TorchCall)]

    def draw_noise(self) -> None:
        """Draws the noise for one run."""
        for each in self.noise:
            each.draw(each.drawn)


def build_program(
    trace: Trace,
    instruction_set: str,
    thread_pool: _native.ThreadPool,
    bfloat16: bool = False,
    relays_weights: bool = False,
    after_call: Callable[[Builder, Call], None] | None = None,
) -> Program:
    """With `bfloat16`, the operands of wide products are rounded to that.

    With `relays_weights`, transposing a weight for a product is a step of its own. `after_call` may
    add steps after those of each call.

    Raises:
        NotCapturableError: If an operation has arguments that the core does not support.
    """
    builder = Builder(bfloat16, relays_weights)
    for call in trace.calls:
        lower(builder, call)
        if after_call:
            after_call(builder, call)
    steps = rewrite(builder.finish())
    native = assemble(steps, instruction_set, thread_pool)
    in_float32 = build_program(trace, instruction_set, thread_pool) if bfloat16 else None
    return Program(native, trace.noise, builder.multiplications, steps, in_float32)


def assemble(
    steps: Sequence[Step], instruction_set: str, thread_pool: _native.ThreadPool
) -> _native.Program:
    """Binds the steps to the memory that their buffers have now, and to new temporary memory."""
    uses = [step.buffers for step in steps]
    places, arena = _place_temporaries(uses)
    memories: list[Bytes] = [arena]
    for buffer in dict.fromkeys(each for buffers in uses for each in buffers):
        if buffer.memory is not None:
            places[buffer] = len(memories), 0
            memories.append(buffer.memory)

    def describe(value: Any) -> Any:
        if isinstance(value, Value):
            index, start = places[value.buffer]
            offset = value.offset + start // value.dtype.itemsize
            return index, str(value.dtype)[len("torch.") :], offset, value.shape, value.strides
        return [*map(describe, value)] if isinstance(value, list) else value

    def tensor_of(value: Value) -> Tensor:
        index, _, offset, shape, strides = describe(value)
        with torch.inference_mode(False):
            storage = torch.from_numpy(memories[index]).untyped_storage()
            return torch.empty(0, dtype=value.dtype).set_(storage, offset, shape, strides)

    native = _native.Program(memories, instruction_set, thread_pool)
    for step in steps:
        if step.method == "call":
            call, arrays, *unless = step.arguments
            native.call(call.bind([*map(tensor_of, arrays)]), *describe(unless))
        else:
            try:
                getattr(native, step.method)(*describe(step.arguments))
            except ValueError as error:
                raise NotCapturableError(
                    f"the core refused one of its operations: {error}"
                ) from error
    return native


def _place_temporaries(
    uses: Sequence[list[Buffer]],
) -> tuple[dict[Buffer, tuple[int, int]], Bytes]:
    """Gives each temporary buffer a place in one array, and returns those places and that array.

    `uses` has the buffers of each step. A buffer takes the place that was freed last, which is
    likely to be in the cache still.
    """
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    places: dict[Buffer, tuple[int, int]] = {}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for number, buffers in enumerate(uses):
        sizes = {b: -(-b.size // _ALIGNMENT) * _ALIGNMENT for b in buffers if b.memory is None}
        for buffer in itertools.filterfalse(places.__contains__, sizes):
            if not free[size := sizes[buffer]]:
                free[size].append(end)
                end += size
            places[buffer] = 0, free[size].pop()
        for buffer, size in sizes.items():
            if last_use[buffer] == number:
                free[size].append(places[buffer][1])
    arena = np.zeros(end + _ALIGNMENT, np.uint8)
    return places, arena[-arena.ctypes.data % _ALIGNMENT :]
