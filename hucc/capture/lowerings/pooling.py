"""Maximum and average pooling of images. `dy` is the gradient of the output."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hucc import _native
from hucc.capture.lowerings.convolutions import channels_first, channels_last, pair
from hucc.capture.lowerings.registry import LOWERINGS, require
from hucc.capture.values import FLOAT, Value

_Pass = _native.PoolingPass
# For the rows and then the columns of the result: the first, the end and the step of those of the
# input that each one covers, and its weight in an average.
Windows = list[list[tuple[int, int, int, float]]]


def _sliding(settings: Sequence[int], ceils: bool) -> list[range]:
    """Returns the places that each window covers along one axis, those in the padding included."""
    size, kernel, stride, padding, step = settings
    span = step * (kernel - 1) + 1
    last = size + padding - span + (stride - 1 if ceils else 0)
    starts = range(-padding, min(last + 1, size), stride)
    return [range(start, min(start + span, size + padding), step) for start in starts]


def _inside(window: range, size: int) -> range:
    first, *others = (place for place in window if 0 <= place < size)
    return range(first, others[-1] + 1, window.step) if others else range(first, first + 1)


def _of_maxima(
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    step: Any = 1,
    ceils: bool = False,
    *_: Any,
) -> Windows:
    axes = zip(x.shape[-2:], *map(pair, (kernel, stride or kernel, padding, step)), strict=True)
    windows = [[_inside(each, axis[0]) for each in _sliding(axis, ceils)] for axis in axes]
    return [[(each.start, each.stop, each.step, 1.0) for each in axis] for axis in windows]


def _of_averages(
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceils: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Windows:
    windows: Windows = [[], []]
    axes = zip(x.shape[-2:], *map(pair, (kernel, stride or kernel, padding)), strict=True)
    for axis, (size, *settings) in enumerate(axes):
        for window in _sliding((size, *settings, 1), ceils):
            inside = _inside(window, size)
            count = (divisor, 1)[axis] if divisor else len(window if counts_padding else inside)
            windows[axis].append((inside.start, inside.stop, 1, 1 / count))
    return windows


def _adaptive(x: Value, shape: Sequence[int]) -> Windows:
    windows: Windows = [[], []]
    for axis, (size, count) in enumerate(zip(x.shape[-2:], shape[-2:], strict=True)):
        for index in range(count):
            first, end = index * size // count, -(-(index + 1) * size // count)
            windows[axis].append((first, end, 1, 1 / (end - first)))
    return windows


def _pool(kind: _Pass, x: Value, windows: Windows, dy: Value | None = None) -> Value:
    """Returns the pooled images, or with `dy` the gradient of x."""
    require(x.dtype is FLOAT and x.count, "integers, or an empty tensor")
    if len(x.shape) == 3:
        return _pool(kind, x.unsqueeze(0), windows, dy and dy.unsqueeze(0)).squeeze([0])
    batch, channels, *sides = x.shape
    sides = sides if dy else [len(each) for each in windows]
    dtype = torch.int32 if kind is _Pass.place_of_maximum else FLOAT
    result = x.builder.empty((batch, *sides, channels), dtype)
    # An average's gradient does not depend on the image.
    images = result if kind is _Pass.average_gradient else channels_last(x).contiguous()
    arrays = (channels_last(dy).contiguous(), result) if dy else (result, None)
    x.builder.add("pool", kind, images, *arrays, *windows, writes=[result])
    return channels_first(result)


def _maximum(windows_of: Callable[..., Windows]) -> Callable[..., Any]:
    def lowering(x: Value, *settings: Any) -> list[Value]:
        kinds = _Pass.maximum, _Pass.place_of_maximum
        return [_pool(kind, x, windows_of(x, *settings)) for kind in kinds]

    return lowering


# A maximum's gradient finds the places again, which is quicker than storing and reading them.
LOWERINGS.update(
    max_pool2d_with_indices=_maximum(_of_maxima),
    max_pool2d_with_indices_backward=lambda dy, x, *settings: _pool(
        _Pass.maximum_gradient, x, _of_maxima(x, *settings), dy
    ),
    adaptive_max_pool2d=_maximum(_adaptive),
    adaptive_max_pool2d_backward=lambda dy, x, _: _pool(
        _Pass.maximum_gradient, x, _adaptive(x, dy.shape), dy
    ),
    avg_pool2d=lambda x, *settings: _pool(_Pass.average, x, _of_averages(x, *settings)),
    avg_pool2d_backward=lambda dy, x, *settings: _pool(
        _Pass.average_gradient, x, _of_averages(x, *settings), dy
    ),
    _adaptive_avg_pool2d=lambda x, shape: _pool(_Pass.average, x, _adaptive(x, shape)),
    _adaptive_avg_pool2d_backward=lambda dy, x: _pool(
        _Pass.average_gradient, x, _adaptive(x, dy.shape), dy
    ),
)
