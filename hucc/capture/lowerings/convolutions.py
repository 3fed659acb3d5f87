"""Convolutions along one or two axes, as matrix products with windows into channels-last images.

The windows are a strided view, so no patch is ever copied. `dy` is the gradient of the output.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from hucc import _native
from hucc.capture.lowerings.products import paired
from hucc.capture.lowerings.registry import lowers, require
from hucc.capture.values import FLOAT, Value

# The input gradient's borders get products of their own if padding would add more than this share
# along an axis, and if one place of the kernel has at least this many multiplications for a pixel.
_MAX_PADDING, _MIN_WORK = 0.25, 2**15


class _Axis(NamedTuple):
    """Window i covers the places i * stride + k * dilation - padding, for each k below `kernel`."""

    windows: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def end(self) -> int:
        """The place after the last one that a window covers."""
        return (
            (self.windows - 1) * self.stride + (self.kernel - 1) * self.dilation - self.padding + 1
        )


def pair(setting: int | Sequence[int]) -> tuple[int, int]:
    """Returns a setting for the height and the width, which may be given once for both."""
    return (setting, setting) if isinstance(setting, int) else (setting[0], setting[-1])


def channels_last(x: Value) -> Value:
    """Returns a view [batch, height, width, channels]. A sequence is an image with one row."""
    return (x.unsqueeze(2) if len(x.shape) == 3 else x).permute([0, 2, 3, 1])


def channels_first(x: Value, axes: int = 4) -> Value:
    return x.permute([0, 3, 1, 2] if axes == 4 else [0, 3, 2])


def _axes(x: Value, weight: Value, *settings: Any) -> list[_Axis]:
    stride, padding, dilation, is_transposed, _, groups = settings
    require(len(x.shape) <= 4 and groups == 1, "three axes or groups")
    require(not is_transposed, "a transposed convolution")
    require(x.dtype is FLOAT and x.count, "integers, or an empty tensor")
    if len(x.shape) == 3:
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    sizes, kernel = channels_last(x).shape[1:3], channels_last(weight).shape[1:3]
    rows = zip(sizes, kernel, pair(stride), pair(padding), pair(dilation), strict=True)
    return [_Axis((n + 2 * p - d * (k - 1) - 1) // s + 1, k, s, p, d) for n, k, s, p, d in rows]


def _windows(x: Value, grids: Sequence[Sequence[_Axis]]) -> list[Value]:
    """Pads the images with zeros, as far as any of the grids of windows needs.

    Returns, for each grid, a view [batch, rows, columns, kernel rows, kernel columns, channels].
    """
    batch, *sides, channels = x.shape
    before = [max(0, *(grid[i].padding for grid in grids)) for i in range(2)]
    ends = [max(sides[i], *(grid[i].end for grid in grids)) for i in range(2)]
    if any(before) or ends != sides:
        shape = batch, before[0] + ends[0], before[1] + ends[1], channels
        padded = inside = x.builder.empty(shape, x.dtype)
        for axis, (start, side, end) in enumerate(zip(before, sides, ends, strict=True), start=1):
            inside.narrow(axis, 0, start).copy_from(0)
            inside.narrow(axis, start + side, end - side).copy_from(0)
            inside = inside.narrow(axis, start, side)
        inside.copy_from(x)
    else:
        padded = x.contiguous()
    image, down, right, _ = padded.strides
    return [
        padded.strided(
            (batch, rows.windows, columns.windows, rows.kernel, columns.kernel, channels),
            (
                image,
                down * rows.stride,
                right * columns.stride,
                down * rows.dilation,
                right * columns.dilation,
                1,
            ),
            down * (before[0] - rows.padding) + right * (before[1] - columns.padding),
        )
        for rows, columns in grids
    ]


def _rounds(weight: Value, paired_size: int) -> bool:
    """Whether a pass multiplies in bfloat16. A loss's own filter stays float32."""
    return weight.builder.bfloat16 and weight.buffer.is_parameter and paired_size % 2 == 0


def _rounded(x: Value, axis: int, rounds: bool) -> Value:
    """Returns x, or if it `rounds`, the bfloat16 pairs of its neighbours along the axis."""
    return paired(x.contiguous(), axis) if rounds else x


def _multiply(c: Value, a: Value, b: Value, bias: Value | None = None) -> None:
    """Sets each c[i] [*rows, columns] to bias + a [*rows, *depth] @ b[i] [*depth, columns]."""
    a, start = a.expand((c.shape[0], *a.shape)), bias and bias.contiguous().expand(c.shape)
    c.builder.multiplications += a.count * c.shape[-1] * (1 if a.dtype is FLOAT else 2)
    c.builder.add("matrix_product", c, a, b, start, _native.Epilogue.none, None, writes=[c])


@lowers("convolution")
def convolution(x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    rounds = _rounds(weight, x.shape[1])
    (windows,) = _windows(_rounded(channels_last(x), 3, rounds), [_axes(x, weight, *settings)])
    filters = channels_last(weight).permute([1, 2, 3, 0]).contiguous()
    y = x.builder.empty((*windows.shape[:3], weight.shape[0]))
    _multiply(y.unsqueeze(0), windows, _rounded(filters, 2, rounds).unsqueeze(0), bias)
    return channels_first(y, len(x.shape))


def _weight_gradient(dy: Value, x: Value, weight: Value, axes: Sequence[_Axis]) -> Value:
    rounds = _rounds(weight, x.shape[0])
    (windows,) = _windows(_rounded(x, 0, rounds), [axes])
    filters = x.builder.empty((*windows.shape[3:], dy.shape[3]))
    b = _rounded(dy, 0, rounds).unsqueeze(0)
    _multiply(filters.unsqueeze(0), windows.permute([3, 4, 5, 0, 1, 2]), b)
    return filters.permute([3, 0, 1, 2])


class _Phases(NamedTuple):
    """Neighbouring places of the input, repeated at every stride, that reach the same outputs."""

    first: int
    taps: list[list[int]]  # for each of them, the places of the kernel through which it does
    outputs: _Axis  # the windows of dy


def _phases(axis: _Axis, size: int) -> list[_Phases]:
    found: list[_Phases] = []
    for phase in range(min(axis.stride, size)):
        distances = {k: phase + axis.padding - k * axis.dilation for k in range(axis.kernel)[::-1]}
        taps = [k for k, distance in distances.items() if distance % axis.stride == 0]
        shifts = [distances[k] // axis.stride for k in taps] or [0]
        gap = shifts[1] - shifts[0] if len(taps) > 1 else 1
        outputs = _Axis(len(range(phase, size, axis.stride)), len(taps), 1, -shifts[0], gap)
        if found and found[-1].outputs == outputs:
            found[-1].taps.append(taps)
        else:
            found.append(_Phases(phase, [taps], outputs))
    return found


def _without_padding(phases: _Phases, stride: int, size: int) -> list[_Phases]:
    """Divides the places by which of their taps lie inside dy, if many lie outside its `size`."""
    windows, kernel, _, padding, gap = phases.outputs
    inside = [
        [k for k in range(kernel) if 0 <= i + k * gap - padding < size] for i in range(windows)
    ]
    if kernel > 3 or windows * kernel <= (1 + _MAX_PADDING) * sum(map(len, inside)):
        return [phases]
    found = []
    for kept, group in itertools.groupby(range(windows), inside.__getitem__):
        first, *others = group
        outputs = _Axis(
            1 + len(others), len(kept), 1, padding - first - min(kept or [0]) * gap, gap
        )
        taps = [[each[k] for k in kept] for each in phases.taps]
        found.append(_Phases(phases.first + first * stride, taps, outputs))
    return found


def _filters_of(rows: _Phases, columns: _Phases, filters: Value) -> Value:
    """Returns [row phases, kernel rows, kernel columns, features, column phases * channels]."""
    *_, features, channels = filters.shape
    outer = len(rows.taps), rows.outputs.kernel, columns.outputs.kernel, features
    chosen = filters.builder.empty((*outer, len(columns.taps), channels), filters.dtype)
    for (p, down), (q, right) in itertools.product(enumerate(rows.taps), enumerate(columns.taps)):
        for (i, row), (j, column) in itertools.product(enumerate(down), enumerate(right)):
            target = chosen.select(4, q).select(2, j).select(1, i).select(0, p)
            target.copy_from(filters.select(1, column).select(0, row))
    return chosen.reshape(*outer, len(columns.taps) * channels)


def _input_gradient(dy: Value, x: Value, weight: Value, axes: Sequence[_Axis]) -> Value:
    """The pixels at each phase of the stride get a convolution of dy with part of the kernel."""
    dx, rounds = x.builder.empty(x.shape), _rounds(weight, dy.shape[3])
    image, down, right, channel = dx.strides
    filters = _rounded(weight.permute([1, 2, 0, 3]).contiguous(), 2, rounds)
    parts, phases = [], [*map(_phases, axes, x.shape[1:3])]
    if x.shape[0] * x.shape[3] * dy.shape[3] >= _MIN_WORK:
        phases = [
            [part for each in along for part in _without_padding(each, axis.stride, axis.windows)]
            for along, axis in zip(phases, axes, strict=True)
        ]
    for rows, columns in itertools.product(*phases):
        counts, width = (rows.outputs.windows, columns.outputs.windows), len(columns.taps) * right
        part = dx.strided(
            (len(rows.taps), x.shape[0], *counts, width),
            (down, image, down * axes[0].stride, right * axes[1].stride, channel),
            down * rows.first + right * columns.first,
        )
        if rows.outputs.kernel and columns.outputs.kernel:
            parts.append((part, rows, columns))
        else:
            part.copy_from(0)
    grids = [(rows.outputs, columns.outputs) for _, rows, columns in parts]
    all_windows = _windows(_rounded(dy, 3, rounds), grids) if grids else []
    for windows, (part, rows, columns) in zip(all_windows, parts, strict=True):
        _multiply(part, windows, _filters_of(rows, columns, filters))
    return dx


@lowers("convolution_backward")
def convolution_backward(
    dy: Value, x: Value, weight: Value, _: Any, *arguments: Any
) -> tuple[Value | None, Value | None, Value | None]:
    *settings, (of_input, of_weight, of_bias) = arguments
    axes, rank = _axes(x, weight, *settings), len(x.shape)
    dy, x, weight = channels_last(dy).contiguous(), channels_last(x), channels_last(weight)
    # Summing over the batch first makes the rows long.
    dbias = dy.sum([0]).sum([1, 2]).squeeze([0, 1, 2]) if of_bias else None
    dweight = channels_first(_weight_gradient(dy, x, weight, axes), rank) if of_weight else None
    dx = channels_first(_input_gradient(dy, x, weight, axes), rank) if of_input else None
    return dx, dweight, dbias
