"""Matrix products. Each is one step, which may be followed by an epilogue that a rewrite adds."""

from typing import Any

import torch

from hucc import _native
from hucc.capture.lowerings.registry import LOWERINGS, lowers, require
from hucc.capture.values import FLOAT, Value

# A product with a shorter side stays in float32, since it would gain little. Its rows do not count
# if b is rounded only once for many products.
_WIDE = 32


def paired(x: Value, axis: int) -> Value:
    """Rounds x to bfloat16, and puts each two neighbours along the axis into one int32.

    The result's axes lie in memory in the same order as those of x.
    """
    builder, shape, size = x.builder, list(x.shape), x.shape[axis]
    shape[axis] = (size + 1) // 2
    order = sorted(range(len(shape)), key=lambda each: -x.strides[each])
    pairs = builder.empty([shape[each] for each in order], torch.int32)
    pairs = pairs.permute([order.index(each) for each in range(len(shape))])
    halves = (x.narrow(axis, first, size // 2, step=2) for first in (0, 1))
    whole = pairs.narrow(axis, 0, size // 2)
    builder.add("pair", whole, *halves, writes=[whole])
    if size % 2:
        last = pairs.narrow(axis, size // 2, 1)
        zeros = builder.cast(0.0, FLOAT).expand(last.shape)
        builder.add("pair", last, x.narrow(axis, size - 1, 1), zeros, writes=[last])
    return pairs


def right_operand(b: Value, is_reused: bool = False) -> Value:
    """Returns b as a layer's product takes it. If `is_reused`, it is transposed now, once."""
    builder = b.builder
    is_reused = is_reused or (builder.relays_weights and b.buffer.is_parameter)
    if builder.bfloat16 and b.dtype is FLOAT and min(b.shape[-2:]) >= _WIDE:
        b = paired(b, -2)
    return b.contiguous() if is_reused and b.shape[-1] > 8 else b


def _is_a_layers(a: Value, b: Value) -> bool:
    """Whether a @ b applies a weight or finds its gradient, unlike the products of a loss."""
    met_weights = a.builder.notes.setdefault("met weights", set())
    if a.buffer.is_parameter or b.buffer.is_parameter:
        met_weights.update((a.buffer, b.buffer))
        return True
    return a.strides[-1] != 1 and not met_weights.isdisjoint((a.buffer, b.buffer))


def multiply_into(result: Value, a: Value, b: Value, start: Value | None = None) -> Value:
    """Sets `result` to start + a @ b. They are matrices, or batches of matrices.

    b may be what `right_operand` has returned.
    """
    require(a.dtype is FLOAT and a.shape[-1], "integers, or an empty axis")
    builder = result.builder
    builder.multiplications += result.count * a.shape[-1]
    if _is_a_layers(a, b) and (builder.relays_weights or a.shape[-2] >= _WIDE):
        b = right_operand(b)
    if b.dtype is torch.int32:
        a = paired(a, -1)
    start = start and start.to(FLOAT).expand(result.shape)
    arrays = [x and (x.unsqueeze(0) if len(x.shape) == 2 else x) for x in (result, a, b, start)]
    builder.add("matrix_product", *arrays, _native.Epilogue.none, None, writes=[result])
    return result


@lowers("mm", "bmm")
def product(a: Value, b: Value, start: Value | None = None) -> Value:
    return multiply_into(a.builder.empty((*a.shape[:-1], b.shape[-1])), a, b, start)


@lowers("addmm", "baddbmm")
def add_product(start: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    scaled = start if beta == 1 else start * beta if beta else None
    return product(a if alpha == 1 else a * alpha, b, scaled)


LOWERINGS["mv"] = lambda a, b: (a * b).sum([1]).squeeze([1])
LOWERINGS["dot"] = LOWERINGS["vdot"] = lambda a, b: (a * b).sum([0]).squeeze([0])
