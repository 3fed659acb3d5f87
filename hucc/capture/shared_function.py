"""Turns records of a function into compiled functions for any thread, on published weights."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hucc import _native
from hucc.capture.program import Program, assemble
from hucc.capture.trace import Buffer, Bytes, Noise, NotCapturableError, storage_bytes
from hucc.capture.values import Step
from hucc.core.spaces import Field, Fields
from hucc.core.tensors import Tensors

# The fills that the core can draw, each with its dtype and torch's default arguments.
_FILLS = {
    "normal_": ("float32", (0, 1)),
    "uniform_": ("float32", (0, 1)),
    "exponential_": ("float32", (1, 0)),
    "bernoulli_": ("float32", (0.5, 0)),
    "random_": ("int64", (0, 0)),
}


class Sized(NamedTuple):
    """A function's record for one number of rows. Its inputs and outputs are contiguous."""

    older: Collection[Buffer]  # those that existed before the call
    program: Program
    inputs: Tensors
    outputs: Tensors


class _Block(NamedTuple):
    record: Sized
    steps: list[Step]  # those of each call
    own: set[int]  # the address of each array of which a thread needs a copy of its own


class SharedFunction:
    """Makes a compiled function for each thread. They all read one copy of the weights.

    Args:
        records: Of the same function and weights, in order of falling size.
        weights: The contiguous tensors that those read, by their names in the locker. They are
            overwritten with each version that is published.

    Raises:
        NotCapturableError: The function keeps a state, or draws noise that the core lacks.
    """

    def __init__(
        self,
        records: Sequence[Sized],
        weights: Mapping[str, Tensor],
        locker: _native.ModelLocker,
        instruction_set: str,
    ) -> None:
        self._instruction_set, self._blocks = instruction_set, list[_Block]()
        published = {_address(each) for each in weights.values()}
        preparations, used = [], set[int]()
        self.torch_calls = records[0].program.torch_calls
        if names := [each.call.name for each in self.torch_calls if each.call.drawn is not None]:
            raise NotCapturableError(f"only torch can draw the noise of its {names[0]}")
        for record in records:
            given = [*record.inputs.values(), *(each.drawn for each in record.program.noise)]
            own = {_address(each) for each in given}
            once, always = _split(record, own, published)
            used |= _addresses(each for step in (*once, *always) for each in step.buffers)
            used |= {_address(each) for each in record.outputs.values()}
            own |= _addresses(each for step in always for each in step.writes)
            preparations.append(self._assemble(once))
            self._blocks.append(_Block(record, always, own))
        tensors = [(name, _bytes(each)) for name, each in weights.items() if _address(each) in used]
        self._weights = _native.SharedWeights(locker, tensors, preparations)
        self._noise = [[*map(_describe, record.program.noise)] for record in records]

    def for_thread(self) -> _native.Function:
        first = self._blocks[0].record
        blocks = list(map(self._copy_block, self._blocks, self._noise))
        fields = _fields(first.inputs), _fields(first.outputs)
        return _native.RecordedFunction(*fields, blocks, self._weights)

    def _copy_block(self, block: _Block, noise: Sequence[tuple[str, str, float, float]]) -> Any:
        (_, program, inputs, outputs), copies = block.record, dict[int, Bytes]()

        def own(memory: Bytes) -> Bytes:
            if (address := memory.ctypes.data) in block.own and address not in copies:
                copies[address] = torch.from_numpy(memory).clone().numpy()  # torch aligns it
            return copies.get(address, memory)

        def column(tensor: Tensor) -> Bytes:
            return _bytes(tensor, own(storage_bytes(tensor.untyped_storage())))

        buffers = {each for step in block.steps for each in step.buffers}
        with _rebound({each: own(each.memory) for each in buffers if each.memory is not None}):
            native = self._assemble(block.steps)
        fills = [
            (method, dtype, column(each.drawn), *numbers)
            for each, (method, dtype, *numbers) in zip(program.noise, noise, strict=True)
        ]
        columns = ([*map(column, each.values())] for each in (inputs, outputs))
        return len(next(iter(inputs.values()))), native, *columns, fills

    def _assemble(self, steps: Sequence[Step]) -> _native.Program:
        return assemble(steps, self._instruction_set, _native.ThreadPool(1))


def _split(
    record: Sized, given: Collection[int], published: Collection[int]
) -> tuple[list[Step], list[Step]]:
    """Returns the steps that depend on the weights alone, and the others.

    What the first leave for the second gets lasting memory.
    """
    steps, older = record.program.steps, record.older
    for buffer in (each for step in steps for each in step.writes):
        if buffer in older and _addresses([buffer]).isdisjoint(given):
            raise NotCapturableError(f"it changes a tensor that {buffer.origin} keeps")
    varying = {
        each
        for step in steps
        for each in step.buffers
        for address in _addresses([each])
        if address in given or (each in older and address not in published)
    }
    count = -1
    while count != len(varying):
        count, read = len(varying), set[Buffer]()
        once, always = [], []
        for step in steps:
            if step.writes and varying.isdisjoint(step.buffers) and read.isdisjoint(step.writes):
                once.append(step)
            else:
                always.append(step)
                varying.update(step.writes)
                read.update(step.buffers)
    for buffer in (each for step in once for each in step.writes):
        if buffer in read and buffer.memory is None:
            buffer.memory = torch.zeros(buffer.size, dtype=torch.uint8).numpy()
    return once, always


def _describe(noise: Noise) -> tuple[str, str, float, float]:
    """Returns a fill's method, its dtype and its two arguments."""
    dtype, defaults = _FILLS.get(noise.fill, ("", ()))
    numbers = noise.numbers
    if noise.fill == "random_":
        numbers = low, high = (0, 0, *numbers)[-2:]  # a single bound is the upper one
        dtype = dtype if high is not None and 0 < high - low < 2**32 else ""
    if noise.generator or str(noise.drawn.dtype) != f"torch.{dtype}":
        raise NotCapturableError(f"only torch can draw the noise of its {noise.fill}")
    first, second = map(float, (*numbers, *defaults[len(numbers) :]))
    return noise.fill, dtype, first, second


@contextlib.contextmanager
def _rebound(memories: Mapping[Buffer, Bytes]) -> Iterator[None]:
    earlier = {buffer: buffer.memory for buffer in memories}
    for buffer, memory in memories.items():
        buffer.memory = memory
    try:
        yield
    finally:
        for buffer in memories:
            buffer.memory = earlier[buffer]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _addresses(buffers: Any) -> set[int]:
    return {each.memory.ctypes.data for each in buffers if each.memory is not None}


def _bytes(tensor: Tensor, memory: Bytes | None = None) -> Bytes:
    """Returns a contiguous tensor's part of its storage, or of `memory`, a copy of that."""
    memory = storage_bytes(tensor.untyped_storage()) if memory is None else memory
    start = int(tensor.storage_offset()) * tensor.itemsize
    return memory[start : start + tensor.nbytes]


def _fields(tensors: Tensors) -> Fields:
    return {name: Field.of_rows(each.numpy()) for name, each in tensors.items()}
