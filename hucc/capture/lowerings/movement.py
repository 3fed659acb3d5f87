"""Operations that fill, copy, join and rearrange tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from hucc.capture.lowerings.indexing import index_select
from hucc.capture.lowerings.registry import LOWERINGS, lowers, require
from hucc.capture.values import Value

# A lowering may return a number, or an array of another dtype or a smaller shape. The result is
# converted and broadcast as it is stored.
for _name in ("zeros", "zeros_like", "new_zeros", "zero"):
    LOWERINGS[_name] = lambda *_: 0
for _name in ("ones", "ones_like", "new_ones"):
    LOWERINGS[_name] = lambda *_: 1
for _name in ("full", "full_like", "new_full", "fill", "scalar_tensor", "clone", "_to_copy"):
    LOWERINGS[_name] = lambda *arguments: arguments[-1]
LOWERINGS["copy"] = lambda _, source, non_blocking=False: source


@lowers("cat")
def concatenate(parts: Sequence[Value], axis: int = 0) -> Value | None:
    if not (parts := [part for part in parts if part.count]):
        return None
    shape, dtype, start = list(parts[0].shape), parts[0].dtype, 0
    shape[axis] = sum(part.shape[axis] for part in parts)
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    joined = parts[0].builder.empty(shape, dtype)
    for part in parts:
        joined.narrow(axis, start, part.shape[axis]).copy_from(part)
        start += part.shape[axis]
    return joined


@lowers("stack")
def stack(parts: Sequence[Value], axis: int = 0) -> Value | None:
    return concatenate([part.unsqueeze(axis) for part in parts], axis)


@lowers("repeat")
def repeat(x: Value, times: Sequence[int]) -> Value:
    x = x.expand((1,) * (len(times) - len(x.shape)) + x.shape)
    shape = [size for pair in zip(times, x.shape, strict=True) for size in pair]
    tiled = x.strided(shape, [each for stride in x.strides for each in (0, stride)]).clone()
    return tiled.reshape(*map(math.prod, zip(times, x.shape, strict=True)))


@lowers("constant_pad_nd")
def pad(x: Value, widths: Sequence[int], fill: Any = 0) -> Value:
    """A negative width crops."""
    pairs = {-1 - i: (widths[2 * i], widths[2 * i + 1]) for i in range(len(widths) // 2)}
    shape = list(x.shape)
    for axis, pair in pairs.items():
        shape[axis] += sum(pair)
    padded = inner = x.builder.full(shape, fill, x.dtype)
    for axis, (before, after) in pairs.items():
        kept = x.shape[axis] + min(before, 0) + min(after, 0)
        x, inner = x.narrow(axis, max(-before, 0), kept), inner.narrow(axis, max(before, 0), kept)
    inner.copy_from(x)
    return padded


@lowers("flip")
def flip(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = index_select(x, axis, x.builder.bound_to(torch.arange(x.shape[axis]).flip(0)))
    return x


@lowers("roll")
def roll(x: Value, shifts: Sequence[int], axes: Sequence[int] = ()) -> Value:
    if not axes:
        return roll(x.reshape(x.count), shifts, [0]).reshape(*x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = index_select(x, axis, x.builder.bound_to(torch.arange(x.shape[axis]).roll(shift)))
    return x


def _triangle(name: str) -> None:
    @lowers(name)
    def keep(x: Value, diagonal: int = 0) -> Value:
        mask = getattr(torch.ones(x.shape[-2:], dtype=torch.bool), name)(diagonal)
        return x.builder.bound_to(mask).where(x, False)


_triangle("tril")
_triangle("triu")


@lowers("select_backward")
def select_backward(dy: Value, shape: Sequence[int], axis: int, index: int) -> Value:
    dx = dy.builder.full(shape, 0)
    dx.select(axis, index).copy_from(dy)
    return dx


@lowers("slice_backward")
def slice_backward(
    dy: Value, shape: Sequence[int], axis: int, start: int, end: int, step: int
) -> Value:
    dx, kept = dy.builder.full(shape, 0), range(shape[axis])[start:end:step]
    dx.narrow(axis, kept.start, len(kept), step).copy_from(dy)
    return dx


@lowers("unfold_backward")
def unfold_backward(dy: Value, shape: Sequence[int], axis: int, size: int, step: int) -> Value:
    require(shape, "a scalar")
    dx, axis = dy.builder.full(shape, 0), axis % len(shape)
    for place in range(size):
        covered = dx.narrow(axis, place, dy.shape[axis], step)
        covered.assign(covered + dy.select(-1, place))
    return dx
