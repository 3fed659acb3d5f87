"""Joins elementwise steps and reductions over the same number of elements into one pass.

What such a group computes only for itself never reaches memory. So an optimiser's step reads and
writes each of its tensors once.
"""

import itertools
from collections import Counter
from typing import NamedTuple

import torch

from hucc import _native
from hucc.capture.rewrites.layouts import Axes, memory_order, merged_axes
from hucc.capture.trace import Buffer
from hucc.capture.values import FLOAT, Step, Value

_MAX_INSTRUCTIONS = 60  # so that their operands stay within the core's 256 slots
# Work on more elements than this joins a group only if it, or one of the next steps, uses its data.
_SMALL, _LOOKAHEAD = 1024, 2
_SOURCES = FLOAT, torch.uint8, torch.bool


class _Operand(NamedTuple):
    """An array, as the elements that a group visits in turn."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    axes: Axes


class _Instruction(NamedTuple):
    function: _native.Elementwise
    operands: list[_Operand]  # the target, and then the inputs
    folds: bool  # whether the target has fewer elements than the inputs
    size: int  # the number of elements of each input
    step: Step


class _Group:
    def __init__(self, place: int, count: int) -> None:
        self.place, self.instructions = place, list[_Instruction]()
        self._bounds = {1, count}  # the numbers of elements within each axis of the operands
        self._used: dict[Buffer, set[_Operand]] = {}
        self._written: dict[Buffer, set[_Operand]] = {}
        self._totals: set[Buffer] = set()
        self._loaded: set[_Operand] = set()  # those that it reads before it writes them

    def has_data_of(self, instructions: list[_Instruction | None]) -> bool:
        operands = (x for each in instructions if each for x in each.operands)
        return any(x.buffer in self._used and any(s for _, s in x.axes) for x in operands)

    def take(self, new: _Instruction) -> bool:
        """Appends the instruction, unless some element would then be read too early or too late."""
        target = new.operands[0]
        is_full = len(self.instructions) == _MAX_INSTRUCTIONS
        if is_full or (new.folds and target.buffer in self._used):
            return False
        bounds = self._bounds
        for each in new.operands:
            rivals = (self._used if each is target else self._written).get(each.buffer, ())
            if each.buffer in self._totals or any(_clash(each, other) for other in rivals):
                return False
            if len(each.axes) > 1:
                sizes = (size for size, _ in reversed(each.axes))
                bounds = bounds.union(itertools.accumulate(sizes, int.__mul__))
        if bounds is not self._bounds and any(b % a for a, b in itertools.pairwise(sorted(bounds))):
            return False
        self._bounds = bounds
        self.instructions.append(new)
        for each in new.operands[1:]:
            if each not in self._written.get(each.buffer, ()):
                self._loaded.add(each)
        for each in new.operands:
            self._used.setdefault(each.buffer, set()).add(each)
        self._written.setdefault(target.buffer, set()).add(target)
        if new.folds:
            self._totals.add(target.buffer)
        return True

    @property
    def buffers(self) -> list[Buffer]:
        return list(self._used)

    def step(self, users: Counter[Buffer]) -> Step:
        """`users` counts the groups and other steps that use each buffer."""
        if len(self.instructions) == 1:
            return self.instructions[0].step
        last_use = {x: i for i, each in enumerate(self.instructions) for x in each.operands}
        arrays = [
            each
            for each in last_use
            if each.buffer.memory is not None or users[each.buffer] > 1 or each in self._loaded
        ]
        slots = {each: slot for slot, each in enumerate(arrays)}
        unused, free, code = itertools.count(len(arrays)), list[int](), []
        for index, (function, (target, *inputs), *_) in enumerate(self.instructions):
            read = [slots[each] for each in inputs]
            ended = (slots[x] for x in inputs if last_use[x] == index and x != target)
            free += {slot for slot in ended if slot >= len(arrays)}
            if target not in slots:
                slots[target] = free.pop() if free else next(unused)
            code.append((function, slots[target], *(read * 3)[:3]))
        bounds = sorted(self._bounds, reverse=True)
        shape = tuple(outer // inner for outer, inner in itertools.pairwise(bounds))
        builder = self.instructions[0].step.values[0].builder
        values = [
            Value(builder, x.buffer, x.dtype, shape, _strides(x.axes, bounds[1:]), x.offset)
            for x in arrays
        ]
        writes = {x.buffer: None for x in arrays if x.buffer in self._written}
        return Step("fused", [tuple(code), values], list(writes))


def fuse(steps: list[Step]) -> list[Step]:
    """Moves each step up into the latest group of its size, if nothing between forbids that."""
    order: list[Step | _Group] = []
    latest: dict[int, _Group] = {}  # by the number of elements
    last_use: dict[Buffer, int] = {}  # places in that order
    last_write: dict[Buffer, int] = {}
    barrier = -1  # the last step that is in no group
    instructions = [*map(_instruction, steps)]
    for index, (step, new) in enumerate(zip(steps, instructions, strict=True)):
        if not new:
            place = barrier = len(order)
            order.append(step)
            buffers = step.buffers
        else:
            buffers = [each.buffer for each in new.operands]
            earliest = max(last_use.get(buffers[0], -1), *(last_write.get(b, -1) for b in buffers))
            if buffers[0].memory is not None:  # a step that raises must find it unchanged
                earliest = max(earliest, barrier)
            count = new.size
            group = latest.get(count)
            if not (
                group
                and group.place >= earliest
                and (count <= _SMALL or group.has_data_of(instructions[index : index + _LOOKAHEAD]))
                and group.take(new)
            ):
                group = latest[count] = _Group(len(order), count)
                group.take(new)
                order.append(group)
            place = group.place
        for buffer in buffers:
            last_use[buffer] = max(place, last_use.get(buffer, -1))
        for buffer in step.writes:
            last_write[buffer] = place
    users = Counter(buffer for each in order for buffer in set(each.buffers))
    return [each.step(users) if isinstance(each, _Group) else each for each in order]


def _instruction(step: Step) -> _Instruction | None:
    method, arguments, _ = step
    if method == "map":
        function, values = arguments
    elif method == "accumulate":
        function, totals, folded = arguments
        values = [totals, totals, folded]
    elif method == "copy" and arguments[1].dtype in _SOURCES:
        function, values = _native.Elementwise.copy, arguments
    else:
        return None
    if values[0].dtype is not FLOAT:
        return None
    order = memory_order(values[-1 if method == "accumulate" else 0].strides)
    operands = [
        _Operand(x.buffer, x.dtype, x.offset, merged_axes(x.shape, x.strides, order))
        for x in values
    ]
    count = values[0].count
    if method == "copy" and count > _SMALL:
        is_plain = all(len(x.axes) == 1 or x.axes[-1][0] >= 16 for x in operands)
        if not is_plain or any(x.axes[-1][1] > 1 for x in operands):
            return None  # the copy's own kernel is quicker at transposing
    return _Instruction(function, operands, not all(s for _, s in operands[0].axes), count, step)


def _clash(one: _Operand, other: _Operand) -> bool:
    """Whether they may hold one element of their buffer at different turns."""
    if one == other:
        return False
    first, second = sorted((one, other), key=lambda each: each.offset)
    end = first.offset + sum((size - 1) * stride for size, stride in first.axes)
    return one.dtype is not other.dtype or end >= second.offset


def _strides(axes: Axes, inner_counts: list[int]) -> tuple[int, ...]:
    """Returns the strides of finer axes, each of which is given by the elements within it."""
    strides = []
    for count in inner_counts:
        within = 1
        for size, stride in reversed(axes):
            if count < within * size:
                strides.append(count // within * stride)
                break
            within *= size
    return tuple(strides)
