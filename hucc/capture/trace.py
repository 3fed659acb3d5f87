"""A record of the torch operations that one call of a function ran."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hucc.core.torch_private import generator_address

if TYPE_CHECKING:
    from torch import UntypedStorage

Bytes = NDArray[np.uint8]
T = TypeVar("T")


class NotCapturableError(Exception):
    """The code does something that a record cannot repeat. The message is a clause about it."""


class Buffer:
    """The memory of a tensor and of its views.

    Attributes:
        size: Its size in bytes.
        memory: The memory itself, if it outlives the call. A temporary buffer has None, and gets
            a place when a program is built.
        dtype: That of its last view.
        origin: The first line that used it, if it is older than the call.
        is_parameter: Whether it has been seen as an `nn.Parameter`.
    """

    __slots__ = ("dtype", "is_parameter", "memory", "origin", "size")

    def __init__(self, size: int, memory: Bytes | None = None) -> None:
        self.size, self.memory, self.dtype = size, memory, torch.uint8
        self.origin: Origin | None = None
        self.is_parameter = False

    def typed(self, copy: Bytes | None = None) -> NDArray[Any]:
        """Returns its memory, or a copy of that memory, as a vector of its dtype."""
        memory = self.memory if copy is None else copy
        assert memory is not None
        dtype = self.dtype.to_real()
        if dtype.is_floating_point and dtype not in (torch.float16, torch.float32, torch.float64):
            return memory  # NumPy has no such dtype
        whole = memory[: len(memory) - len(memory) % dtype.itemsize]
        return whole.view(str(dtype).removeprefix("torch."))


class View(NamedTuple):
    """A tensor in a trace. Its strides and offset count elements."""

    buffer: Buffer
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Origin(NamedTuple):
    """A line of source code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{'/'.join(Path(self.file).parts[-2:])}:{self.line}"


class Call(NamedTuple):
    """One operation, with a `View` in place of each tensor."""

    name: str  # such as "add_", without the namespace "aten"
    overload: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    origin: Origin
    operation: Any = None  # torch's own function, for a program that has no other way to run it
    written: Sequence[View] = ()  # the arguments that it changes
    # If it may draw random numbers as it runs: copies of its results, and then of `written`.
    drawn: Sequence[Tensor] | None = None


class Noise(NamedTuple):
    """The argument of a call that fills a tensor with random numbers."""

    draw: Callable[[Tensor], object]  # fills a vector like `drawn` with new numbers
    drawn: Tensor  # the memory of the numbers that the recorded call got, as a vector
    description: str
    generator: torch.Generator | None  # None for torch's global one
    fill: str  # such as "normal_"
    numbers: tuple[Any, ...]  # its positional arguments


Signature = list[tuple[Any, Origin]]


@dataclass
class Trace:
    """What a recorder saw.

    Attributes:
        calls: The operations in order. Those that only make a view are left out.
        before: A copy of each buffer that existed before the call, as it was at that time.
        lasting: The buffers that outlive the call, older and new ones alike.
        generators: By address, each generator that it may draw from, with its earlier state.
        refusal: Why the call cannot be repeated from this trace, or None if it can.
    """

    calls: list[Call] = field(default_factory=list)
    before: dict[Buffer, Bytes] = field(default_factory=dict)
    lasting: list[Buffer] = field(default_factory=list)
    generators: dict[int, tuple[torch.Generator, Tensor]] = field(default_factory=dict)
    refusal: str | None = None

    @property
    def noise(self) -> list[Noise]:
        return [call.arguments[0] for call in self.calls if call.name == "noise"]

    def are_constant(self, views: Sequence[View]) -> bool:
        """Whether the calls so far, on the CPU, have computed these from Python's numbers alone."""
        sources = {each.buffer for each in views}
        for call in reversed(self.calls):
            if any(each.buffer in sources for each in leaves_in([call.result, call.written], View)):
                if not call.operation or call.drawn is not None or call.overload == "python":
                    return False
                inputs = leaves_in([call.arguments, [*call.keywords.values()]], View)
                sources.update(each.buffer for each in inputs)
        return sources.isdisjoint(self.before)

    def signature(self) -> Signature:
        """Returns a description of each call. Traces that do the same work have equal ones."""
        # An older buffer is known by its address, and a new one by its place in the order.
        names: dict[Buffer, object] = {
            each: ("at", each.memory.ctypes.data) for each in self.before if each.memory is not None
        }

        def describe(value: Any) -> Any:
            if isinstance(value, View):
                return names.setdefault(value.buffer, len(names)), value[1:]
            if isinstance(value, Noise):
                return value.description
            if isinstance(value, torch.Generator):
                return generator_address(value)
            if isinstance(value, list | tuple):
                return [*map(describe, value)]
            return repr(value.tolist() if isinstance(value, Tensor) else value)

        return [
            ((c.name, describe([c.arguments, [*c.keywords.items()], c.result])), c.origin)
            for c in self.calls
        ]


def first_difference(first: Signature, second: Signature) -> Origin | None:
    """Returns the first line at which two traces do different work, if there is one."""
    for (one, _), (other, origin) in zip(first, second, strict=False):
        if one != other:
            return origin
    return None if len(first) == len(second) else max(first, second, key=len)[-1][1]


def leaves_in(value: Any, kind: type[T]) -> list[T]:
    """Returns the objects of this kind in nested lists and tuples."""
    if isinstance(value, kind):
        return [value]
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves_in(each, kind)]
    return []


def storage_bytes(storage: "UntypedStorage") -> Bytes:
    """Returns a CPU storage's memory as an array that keeps it alive."""
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return storage_bytes(storage)
    return torch.empty(0, dtype=torch.uint8).set_(storage).numpy()


def tensor_bytes(tensor: Tensor) -> Bytes:
    """Returns a contiguous CPU tensor's memory as an array that keeps it alive."""
    assert tensor.is_contiguous()
    return tensor.detach().numpy().reshape(-1).view(np.uint8)
