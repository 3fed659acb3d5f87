"""Gathering, scattering, and indexing with tensors of integers."""

from collections.abc import Sequence
from typing import Any

import torch

from hucc import _native
from hucc.capture.lowerings.reductions import check
from hucc.capture.lowerings.registry import LOWERINGS, lowers, require
from hucc.capture.values import FLOAT, INTEGER, Value, broadcast

_GATHER, _SCATTER, _ADD = (_native.Indexing[name] for name in ("gather", "scatter", "scatter_add"))


def _index(kind: _native.Indexing, values: Value, table: Value, axis: int, indices: Value) -> None:
    """Moves `values` from or to `table`. All three have the same number of axes."""
    require(
        table.dtype in (FLOAT, INTEGER) or table.dtype.itemsize == 1, f"the dtype {table.dtype}"
    )
    require(kind is not _ADD or table.dtype in (FLOAT, INTEGER), f"the dtype {table.dtype}")
    require(table.shape and indices.shape, "a scalar")
    strides = list(table.strides)
    strides[axis] = 0
    entries = table.strided((*indices.shape, table.shape[axis]), (*strides, table.strides[axis]))
    if indices.count:
        builder, written = table.builder, values if kind is _GATHER else table
        arrays = values, entries, indices.to(INTEGER)
        builder.add("index", kind, *arrays, str(builder.origin), writes=[written])


def _along(axis: int, indices: Value, shape: Sequence[int]) -> Value:
    """Returns a vector of indices, laid along one axis of `shape` and repeated along the others."""
    indices, sizes, strides = indices.to(INTEGER).reshape(indices.count), [*shape], [0] * len(shape)
    sizes[axis], strides[axis] = indices.count, 1
    return indices.strided(sizes, strides)


@lowers("gather")
def gather(x: Value, axis: int, indices: Value, sparse_grad: bool = False) -> Value:
    values = x.builder.empty(indices.shape, x.dtype)
    _index(_GATHER, values, x, axis, indices)
    return values


@lowers("index_select")
def index_select(x: Value, axis: int, indices: Value) -> Value:
    require(x.shape, "a scalar")
    return gather(x, axis, _along(axis, indices, x.shape))


@lowers("sort")
def sort(
    x: Value, dim: int = -1, descending: bool = False, stable: bool = True
) -> tuple[Value, Value]:
    require(x.shape and x.dtype is FLOAT, "a scalar, or integers")
    axes = [each for each in range(len(x.shape)) if each != dim % len(x.shape)] + [dim]
    indices = x.builder.empty(x.shape, INTEGER)
    x.builder.add("argsort", indices.permute(axes), x.permute(axes), descending, writes=[indices])
    return gather(x, dim, indices), indices


def scattered(x: Value, axis: int, indices: Value, source: Any, adds: bool = False) -> Value:
    """Returns a copy of `x` with `source` written or added at the indices."""
    result, values = x.clone(), x.builder.cast(source, x.dtype)
    # Of a source that is larger than the indices, only the first elements count.
    values = values.strided(indices.shape, values.strides or [0] * len(indices.shape))
    _index(_ADD if adds else _SCATTER, values, result, axis, indices)
    return result


LOWERINGS["scatter.src"] = LOWERINGS["scatter.value"] = scattered
LOWERINGS["scatter_add"] = lambda *arguments: scattered(*arguments, adds=True)  # type: ignore[misc]


@lowers("index_add")
def index_add(x: Value, axis: int, indices: Value, source: Value, alpha: Any = 1) -> Value:
    source = source if alpha == 1 else source * alpha
    return scattered(x, axis, _along(axis, indices, x.shape), source, adds=True)


@lowers("index_fill")
def index_fill(x: Value, axis: int, indices: Value, value: Any) -> Value:
    return index_copy(x, axis, (indices < 0).where(indices + x.shape[axis], indices), value)


@lowers("index_copy")
def index_copy(x: Value, axis: int, indices: Value, source: Any) -> Value:
    return scattered(x, axis, _along(axis, indices, x.shape), source)


@lowers("embedding")
def embedding(weight: Value, indices: Value, *_: object) -> Value:
    return index_select(weight, 0, indices).reshape(*indices.shape, weight.shape[1])


@lowers("embedding_dense_backward")
def embedding_backward(
    dy: Value, indices: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    require(not by_frequency, "scale_grad_by_freq")
    width = dy.shape[-1]
    zeros = dy.builder.cast(0.0, FLOAT).expand((rows, width))
    gradient = index_add(zeros, 0, indices, dy.reshape(indices.count, width))
    if padding >= 0:
        gradient.select(0, padding).copy_from(0)
    return gradient


def _as_one_axis(x: Value, indices: Sequence[Value | None]) -> tuple[Value, Value]:
    """Expresses `x[indices]` as indexing along a last axis that counts elements of x's buffer.

    Returns that view of x, and the indices into it. The latter have the shape of the result.
    """
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    offsets: Any = 0
    for axis, index in indexed.items():
        size, index = x.shape[axis], index.to(INTEGER)
        index = (index < 0).where(index + size, index)
        check(((index >= 0) * (index < size)).to(torch.bool), "an index is out of range")
        offsets = index * x.strides[axis] + offsets
    others = [axis for axis in range(len(x.shape)) if axis not in indexed]
    # The indices' own axes replace the indexed ones if those are adjacent, and otherwise go first.
    split = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    own, kept = broadcast(*(index.shape for index in indexed.values())), x.permute(others)

    def spliced(outer: Sequence[int], inner: Sequence[int]) -> list[int]:
        return [*outer[:split], *inner, *outer[split:]]

    shape = spliced(kept.shape, own)
    extent = 1 + sum((x.shape[axis] - 1) * x.strides[axis] for axis in indexed)
    table = x.strided([*shape, extent], [*spliced(kept.strides, [0] * len(own)), 1])
    strides = spliced([0] * len(others), offsets.expand(own).strides)
    return table, offsets.strided([*shape, 1], [*strides, 0])


@lowers("index", "_unsafe_index")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    table, offsets = _as_one_axis(x, indices)
    return gather(table, -1, offsets).squeeze([-1])


@lowers("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    x: Value, indices: Sequence[Value | None], values: Value, adds: bool = False, _: bool = False
) -> Value:
    result = x.clone()
    table, offsets = _as_one_axis(result, indices)
    source = values.to(x.dtype).unsqueeze(-1).expand(offsets.shape)
    _index(_ADD if adds else _SCATTER, source, table, -1, offsets)
    return result
