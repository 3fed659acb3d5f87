"""Arrays that do not exist yet. Arithmetic on them adds steps to a program."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch

from hucc import _native
from hucc.capture.trace import Buffer, Origin, View, tensor_bytes

Shape = tuple[int, ...]
FLOAT, INTEGER = torch.float32, torch.int64
_IDENTITIES = {"add": 0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf}
_OF_INTEGERS = "add subtract multiply add_product maximum minimum less less_equal equal not_equal"
_TAKE_INTEGERS = {*_OF_INTEGERS.split(), "where", "abs", "divide", "remainder"}


class Step(NamedTuple):
    """A call of a method of `_native.Program`. It may read any buffer among its arguments."""

    method: str
    arguments: list[Any]
    writes: list[Buffer]  # all that it may change, or none if it must run in any case

    @property
    def values(self) -> list["Value"]:
        return values_in(self.arguments)

    @property
    def buffers(self) -> list[Buffer]:
        """Those that it reads or writes."""
        return [each.buffer for each in self.values] + self.writes


def values_in(arguments: Sequence[Any]) -> list["Value"]:
    """Returns the values in nested lists."""
    found = []
    for each in arguments:
        if type(each) is Value:
            found.append(each)
        elif type(each) is list:
            found += values_in(each)
    return found


class Builder:
    """Collects the steps of a program.

    Attributes:
        steps: The steps so far.
        origin: The line whose operation is being lowered, for error messages.
        new_buffers: The temporary buffers that have been made for that operation.
        notes: What the lowering of a forward pass leaves for that of its backward pass.
        multiplications: The number of them in all matrix products so far.
        bfloat16: Whether wide products round their operands to bfloat16.
        relays_weights: Whether a product's transposed weight is copied by a step of its own.
    """

    def __init__(self, bfloat16: bool = False, relays_weights: bool = False) -> None:
        self.bfloat16, self.relays_weights = bfloat16, relays_weights
        self.steps: list[Step] = []
        self.origin, self.multiplications = Origin("", 0), 0
        self.new_buffers: set[Buffer] = set()
        self.merged: dict[Buffer, Buffer] = {}  # temporary buffers that stand for another one
        self.notes: dict[Any, Any] = {}
        self._constants: dict[tuple[str, torch.dtype], Value] = {}

    def add(self, method: str, *arguments: Any, writes: Sequence["Value"]) -> None:
        if not writes or any(each.count for each in writes):
            self.steps.append(Step(method, [*arguments], [each.buffer for each in writes]))

    def finish(self) -> list[Step]:
        """Returns the steps, with each merged buffer replaced by the one that it stands for."""
        for step in self.steps:
            step.writes[:] = [self.merged.get(each, each) for each in step.writes]
            for value in step.values:
                value.buffer = self.merged.get(value.buffer, value.buffer)
        steps, self.steps = self.steps, []  # values hold the builder, which would keep them all
        return steps

    def of(self, view: View) -> "Value":
        return Value(self, *view)

    def empty(self, shape: Sequence[int], dtype: torch.dtype = FLOAT) -> "Value":
        self.new_buffers.add(buffer := Buffer(math.prod(shape) * dtype.itemsize))
        return Value(self, buffer, dtype, tuple(shape), contiguous_strides(tuple(shape)), 0)

    def full(self, shape: Sequence[int], fill: Any, dtype: torch.dtype = FLOAT) -> "Value":
        """Returns a new contiguous array that holds `fill`, which is a number or an array."""
        return self.empty(shape, dtype).copy_from(fill)

    def bound_to(self, tensor: torch.Tensor) -> "Value":
        """Returns an array that is this contiguous tensor's own memory."""
        buffer, shape = Buffer(tensor.nbytes, tensor_bytes(tensor)), tuple(tensor.shape)
        return Value(self, buffer, tensor.dtype, shape, contiguous_strides(shape), 0)

    def cast(self, value: Any, dtype: torch.dtype) -> "Value":
        """Returns a number or an array as an array with this dtype."""
        if isinstance(value, Value):
            return value if value.dtype is dtype else self.full(value.shape, value, dtype)
        if (key := (repr(value), dtype)) not in self._constants:
            if math.isinf(value) and not dtype.is_floating_point:
                value = torch.iinfo(dtype).max if value > 0 else torch.iinfo(dtype).min
            exact = torch.float64 if isinstance(value, float) else None
            self._constants[key] = self.bound_to(torch.tensor(value, dtype=exact).to(dtype))
        return self._constants[key]

    def map(self, function: str, *inputs: Any) -> "Value":
        """Applies an elementwise function of the core to arrays and numbers, with broadcasting."""
        deciding = inputs[1:] if function == "where" else inputs
        takes_integers = function in _TAKE_INTEGERS and are_integers(deciding)
        dtype = INTEGER if takes_integers or function.startswith("bit_") else FLOAT
        arrays = [self.cast(each, dtype) for each in inputs]
        result = self.empty(broadcast(*(each.shape for each in arrays)), dtype)
        arrays = [result, *(each.expand(result.shape) for each in arrays)]
        self.add("map", _native.Elementwise[function], arrays, writes=[result])
        return result


class Value:
    """A strided view of a buffer. A comparison gives 0 or 1, in the dtype that it compared in."""

    __slots__ = ("buffer", "builder", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        builder: Builder,
        buffer: Buffer,
        dtype: torch.dtype,
        shape: Shape,
        strides: Shape,
        offset: int,
    ) -> None:
        self.builder, self.buffer, self.dtype = builder, buffer, dtype
        self.shape, self.strides, self.offset = shape, strides, offset

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "Value":
        """Returns another view of the buffer, which starts `shift` elements after this one."""
        layout = tuple(shape), tuple(strides), self.offset + shift
        return Value(self.builder, self.buffer, self.dtype, *layout)

    def expand(self, shape: Shape) -> "Value":
        if shape == self.shape:
            return self
        axes = zip(self.shape, self.strides, strict=True)
        own = [0 if size == 1 else stride for size, stride in axes]
        return self.strided(shape, [0] * (len(shape) - len(own)) + own)

    def permute(self, axes: Sequence[int]) -> "Value":
        return self.strided([self.shape[i] for i in axes], [self.strides[i] for i in axes])

    def transposed(self) -> "Value":
        """Returns a view with the last two axes swapped."""
        return self.permute([*range(len(self.shape) - 2), -1, -2])

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Value":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.strided(shape, strides, start * self.strides[axis])

    def select(self, axis: int, index: int) -> "Value":
        return self.narrow(axis, index % self.shape[axis], 1).squeeze([axis])

    def squeeze(self, axes: Sequence[int]) -> "Value":
        dropped = {axis % len(self.shape) for axis in axes}
        return self.permute([axis for axis in range(len(self.shape)) if axis not in dropped])

    def unsqueeze(self, axis: int) -> "Value":
        axis %= len(self.shape) + 1
        shape, strides = self.shape, self.strides
        return self.strided(
            (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
        )

    def contiguous(self) -> "Value":
        return self if self.is_contiguous else self.clone()

    def clone(self) -> "Value":
        return self.builder.full(self.shape, self, self.dtype)

    def reshape(self, *shape: int) -> "Value":
        return self.contiguous().strided(shape, contiguous_strides(shape))

    def to(self, dtype: torch.dtype) -> "Value":
        return self.builder.cast(self, dtype)

    def copy_from(self, source: Any) -> Self:
        """Fills this view from a number, or from an array with broadcasting and conversion."""
        source = source if isinstance(source, Value) else self.builder.cast(source, self.dtype)
        self.builder.add("copy", self, source.expand(self.shape), writes=[self])
        return self

    def assign(self, result: Any) -> Self:
        """As `copy_from`, but `result` must not be used again: it may be computed in place."""
        steps = self.builder.steps
        if isinstance(result, Value) and steps and steps[-1].method == "map":
            arrays = steps[-1].arguments[1]
            if arrays[0] is result and (result.shape, result.dtype) == (self.shape, self.dtype):
                overlapping = (each for each in arrays[1:] if each.buffer is self.buffer)
                if all(each.same_layout(self) for each in overlapping):
                    arrays[0], steps[-1].writes[0] = self, self.buffer
                    return self
        return self.copy_from(result)

    def same_layout(self, other: "Value") -> bool:
        if (self.dtype, self.shape, self.offset) != (other.dtype, other.shape, other.offset):
            return False
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        return all(size == 1 or own == theirs for size, own, theirs in axes)

    def reduce(self, function: str, axes: Sequence[int]) -> "Value":
        """Reduces with add, multiply, maximum or minimum. The axes remain, with a size of 1."""
        reduced = {axis % len(self.shape) for axis in axes} if self.shape else set()
        shape = [1 if axis in reduced else size for axis, size in enumerate(self.shape)]
        dtype = INTEGER if are_integers([self]) else FLOAT
        totals = self.builder.full(shape, _IDENTITIES[function], dtype)
        arrays = totals.expand(self.shape), self.to(dtype)
        self.builder.add("accumulate", _native.Elementwise[function], *arrays, writes=arrays[:1])
        return totals

    def sum(self, axes: Sequence[int]) -> "Value":
        return self.reduce("add", axes)

    def mean(self, axes: Sequence[int]) -> "Value":
        total = self.sum(axes)
        return total / (self.count / max(total.count, 1))

    def apply(self, function: str, *others: Any) -> "Value":
        return self.builder.map(function, self, *others)

    def where(self, if_true: Any, if_false: Any) -> "Value":
        return self.apply("where", if_true, if_false)

    def plus_product(self, first: Any, second: Any) -> "Value":
        return self.apply("add_product", first, second)

    def __add__(self, other: Any) -> "Value":
        return self.apply("add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("subtract", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.builder.map("subtract", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("multiply", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.to(FLOAT).apply("divide", other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.builder.map("divide", other, self.to(FLOAT))

    def __neg__(self) -> "Value":
        return self * -1

    def __lt__(self, other: Any) -> "Value":
        return self.apply("less", other)

    def __le__(self, other: Any) -> "Value":
        return self.apply("less_equal", other)

    def __gt__(self, other: Any) -> "Value":
        return self.builder.map("less", other, self)

    def __ge__(self, other: Any) -> "Value":
        return self.builder.map("less_equal", other, self)

    __radd__, __rmul__ = __add__, __mul__


@functools.cache
def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.cache
def broadcast(*shapes: Shape) -> Shape:
    axes = max(map(len, shapes))
    padded = ((1,) * (axes - len(shape)) + shape for shape in shapes)
    return tuple(max(sizes) if min(sizes) else 0 for sizes in zip(*padded, strict=True))


def are_integers(values: Sequence[Any]) -> bool:
    """Whether arithmetic on these needs int64. On bools alone, float32 is exact and quicker."""
    kinds = [each.dtype if isinstance(each, Value) else type(each) for each in values]
    if any(kind is float or getattr(kind, "is_floating_point", False) for kind in kinds):
        return False
    return any(kind not in (bool, torch.bool) for kind in kinds)
