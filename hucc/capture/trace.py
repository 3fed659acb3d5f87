"""A record of the torch operations that one call of a function ran."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

if TYPE_CHECKING:
    from torch import UntypedStorage

Bytes = NDArray[np.uint8]


class NotCapturableError(Exception):
    """The code does something that a record cannot repeat. The message is a clause about it."""


class Buffer:
    """The memory of a tensor and of its views.

    Attributes:
        size: Its size in bytes.
        memory: The memory itself, if it outlives the call. A temporary buffer has None, and gets
            a place when a program is built.
    """

    __slots__ = ("memory", "size")

    def __init__(self, size: int, memory: Bytes | None = None) -> None:
        self.size, self.memory = size, memory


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


class Noise(NamedTuple):
    """The argument of a call that fills a tensor with random numbers."""

    draw: Callable[[Tensor], object]  # fills a vector like `drawn` with new numbers
    drawn: Tensor  # the memory of the numbers that the recorded call got, as a vector
    description: str


class Ticking(Protocol):
    """Something that counts calls of the recorded function, and acts in Python at intervals."""

    @property
    def remaining(self) -> int:
        """The number of calls until it next acts."""

    def advance(self, calls: int) -> None: ...


@dataclass
class Trace:
    """What a recorder saw.

    Attributes:
        calls: The operations in order. Those that only make a view are left out.
        before: A copy of each buffer that existed before the call, as it was at that time.
        ticking: What must be advanced after each call.
        refusal: Why the call cannot be repeated from this trace, or None if it can.
    """

    calls: list[Call] = field(default_factory=list)
    before: dict[Buffer, Bytes] = field(default_factory=dict)
    ticking: list[Ticking] = field(default_factory=list)
    refusal: str | None = None

    def signature(self) -> list[tuple[str, Origin]]:
        """Returns a description of each call. Traces that do the same work have equal ones."""
        numbers: dict[Buffer, int] = {}

        def describe(value: Any) -> Any:
            if isinstance(value, View):
                buffer = value.buffer
                if buffer.memory is not None and buffer in self.before:
                    return ("at", buffer.memory.ctypes.data, *value[1:])
                return (numbers.setdefault(buffer, len(numbers)), *value[1:])
            if isinstance(value, Noise):
                return value.description
            if isinstance(value, Tensor):
                return value.tolist()
            return [*map(describe, value)] if isinstance(value, list | tuple) else value

        return [
            (repr(describe([c.name, c.arguments, [*c.keywords.items()], c.result])), c.origin)
            for c in self.calls
        ]


def storage_bytes(storage: "UntypedStorage") -> Bytes:
    """Returns a CPU storage's memory as an array that keeps it alive."""
    with torch.inference_mode(False):
        return torch.empty(0, dtype=torch.uint8).set_(storage).numpy()


def tensor_bytes(tensor: Tensor) -> Bytes:
    """Returns a contiguous CPU tensor's memory as an array that keeps it alive."""
    assert tensor.is_contiguous()
    return tensor.detach().numpy().reshape(-1).view(np.uint8)
