"""Questions about how views lie in their buffers."""

import functools
from collections.abc import Hashable
from typing import Any

from hucc.capture.values import Shape, Step, Value

Axes = tuple[tuple[int, int], ...]  # the size and the stride of each, the outermost first


def layout(value: Value) -> Hashable:
    return value.dtype, value.shape, value.strides, value.offset


@functools.lru_cache(maxsize=4096)
def merged_axes(shape: Shape, strides: Shape, order: Shape) -> Axes:
    """Returns the fewest axes that visit the elements as these do when taken in that order."""
    axes: list[tuple[int, int]] = []
    for size, stride in ((shape[i], strides[i]) for i in order if shape[i] != 1):
        if axes and axes[-1][1] == size * stride:
            size *= axes.pop()[0]
        axes.append((size, stride))
    return tuple(axes)


@functools.lru_cache(maxsize=4096)
def memory_order(strides: Shape) -> Shape:
    """Returns the axes from the largest stride to the smallest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def covers_buffer(value: Value) -> bool:
    """Whether it visits each element of its buffer once."""
    axes = merged_axes(value.shape, value.strides, memory_order(value.strides))
    count = value.buffer.size // value.dtype.itemsize
    return axes == ((count, 1),) or (not axes and count == 1)


def translated(view: Value, whole: Value, other: Value) -> Value | None:
    """Returns the view that is to `other` what `view` is to `whole`, if strides can express that.

    `whole` covers the buffer of `view`, and has the shape of `other`.
    """
    if view.dtype is not whole.dtype:
        return None
    axes = merged_axes(other.shape, other.strides, memory_order(whole.strides))
    found = translated_strides(view.shape, view.strides, view.offset, axes)
    return found and other.strided(view.shape, *found)


@functools.lru_cache(maxsize=4096)
def translated_strides(
    shape: Shape, strides: Shape, offset: int, axes: Axes
) -> tuple[Shape, int] | None:
    """Returns a view's strides and offset once the elements of its buffer lie along `axes`."""

    def position(index: int) -> list[int]:
        digits = []
        for size, _ in reversed(axes):
            index, digit = divmod(index, size)
            digits.append(digit)
        return digits[::-1]

    def place(digits: list[int]) -> int:
        return sum(digit * stride for digit, (_, stride) in zip(digits, axes, strict=True))

    start = position(offset)
    moves = [position(stride) for stride in strides]
    for i, (size, _) in enumerate(axes):
        reach = sum((count - 1) * move[i] for count, move in zip(shape, moves, strict=True))
        if start[i] + reach >= size:  # it would carry into the next axis
            return None
    triples = zip(shape, strides, moves, strict=True)
    return tuple(stride if n == 1 else place(move) for n, stride, move in triples), place(start)


def relaid(views: list[Value], axes: Axes) -> dict[Value, Value]:
    """Returns new views for all those of a buffer whose elements now lie along `axes`, or none."""
    new = {}
    for view in views:
        if not (found := translated_strides(view.shape, view.strides, view.offset, axes)):
            return {}
        new[view] = view.strided(view.shape, found[0], found[1] - view.offset)
    return new


def replaced(steps: list[Step], new: dict[Value, Value]) -> list[Step]:
    def replace(argument: Any) -> Any:
        if type(argument) is list:
            return [*map(replace, argument)]
        return new.get(argument, argument) if type(argument) is Value else argument

    return (
        [Step(each.method, replace(each.arguments), each.writes) for each in steps]
        if new
        else steps
    )
