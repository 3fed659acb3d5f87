"""Layer, group and batch normalisation. `dy` is the gradient of the output.

The core has one kernel for all three, which works on [samples, positions, channels]. It takes its
statistics over a sample's positions and a group of neighbouring channels.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from hucc.capture.lowerings.registry import lowers, require
from hucc.capture.values import FLOAT, Value


def _weight(x: Value, vector: Value | None, default: float) -> Value:
    channels = x.shape[-1]
    if vector is None:
        return x.builder.bound_to(torch.full([channels], default))
    return vector.reshape(channels)


def _normalize(
    x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, Value, Value, Value]:
    """Returns the result, and each group's mean, biased variance and inverse standard deviation."""
    require(x.dtype is FLOAT and x.count, "an empty tensor")
    y, *statistics = map(x.builder.empty, [x.shape, *[(x.shape[0], groups)] * 3])
    vectors = _weight(x, weight, 1.0), _weight(x, bias, 0.0)
    x.builder.add("normalize", [y, *statistics, x, *vectors], epsilon, writes=[y, *statistics])
    mean, variance, scale = statistics
    return y, mean, variance, scale


def _gradients(
    dy: Value, x: Value, mean: Value, scale: Value, weight: Value | None
) -> tuple[Value, Value, Value]:
    """Returns the gradients of x, the weight and the bias."""
    dx, dweight, dbias = map(x.builder.empty, [x.shape, x.shape[-1:], x.shape[-1:]])
    shape = x.shape[0], mean.count // x.shape[0]
    inputs = dy, x, mean.reshape(*shape), scale.reshape(*shape), _weight(x, weight, 1.0)
    x.builder.add("normalize_backward", [dx, dweight, dbias, *inputs], writes=[dx, dweight, dbias])
    return dx, dweight, dbias


def _rows(x: Value, shape: Sequence[int]) -> Value:
    return x.reshape(x.count // math.prod(shape), 1, math.prod(shape))


@lowers("native_layer_norm")
def layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, Value, Value]:
    y, mean, _, scale = _normalize(_rows(x, shape), 1, weight, bias, epsilon)
    kept = *x.shape[: -len(shape)], *[1] * len(shape)
    return y.reshape(*x.shape), mean.reshape(*kept), scale.reshape(*kept)


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    dy: Value, x: Value, shape: Sequence[int], *arguments: Any
) -> tuple[Value, Value, Value]:
    mean, scale, weight, *_ = arguments
    dx, dweight, dbias = _gradients(_rows(dy, shape), _rows(x, shape), mean, scale, weight)
    return dx.reshape(*x.shape), dweight.reshape(*shape), dbias.reshape(*shape)


def _channels_last(x: Value, samples: int) -> Value:
    """Returns [batch, channels, ...] as a contiguous [samples, positions, channels]."""
    moved = x.permute([0, *range(2, len(x.shape)), 1])
    return moved.reshape(samples, x.count // (samples * x.shape[1]), x.shape[1])


def _channels_first(y: Value, shape: Sequence[int]) -> Value:
    batch, channels, *sides = shape
    return y.reshape(batch, *sides, channels).permute([0, -1, *range(1, len(shape) - 1)])


@lowers("native_group_norm")
def group_norm(x: Value, weight: Value | None, bias: Value | None, *numbers: Any) -> Any:
    samples, _, _, groups, epsilon = numbers
    y, mean, _, scale = _normalize(_channels_last(x, samples), groups, weight, bias, epsilon)
    return _channels_first(y, x.shape), mean, scale


@lowers("native_group_norm_backward")
def group_norm_backward(dy: Value, x: Value, *arguments: Any) -> tuple[Value, Value, Value]:
    mean, scale, weight, samples, *_ = arguments
    arrays = _channels_last(dy, samples), _channels_last(x, samples)
    dx, dweight, dbias = _gradients(*arrays, mean, scale, weight)
    return _channels_first(dx, x.shape), dweight, dbias


def _by_channel(x: Value, vector: Value) -> Value:
    """Returns a view of the vector that broadcasts along axis 1 of x."""
    tail = [1] * (len(x.shape) - 2)
    return vector.strided([1, *vector.shape, *tail], [0, *vector.strides, *tail])


def _inverse_std(variance: Value, epsilon: float) -> Value:
    return 1.0 / (variance + epsilon).apply("sqrt")


@lowers("native_batch_norm")
def batch_norm(x: Value, *arguments: Any) -> tuple[Value, Value | None, Value | None]:
    weight, bias, running_mean, running_variance, is_training, momentum, epsilon = arguments
    if not is_training:
        scale = _inverse_std(running_variance, epsilon)
        scale = scale * weight if weight else scale
        shift = (bias or 0.0) - running_mean * scale
        return x * _by_channel(x, scale) + _by_channel(x, shift), None, None
    channels = x.shape[1]
    y, *statistics = _normalize(_channels_last(x, 1), channels, weight, bias, epsilon)
    mean, variance, scale = (each.reshape(channels) for each in statistics)
    if running_mean:
        count = x.count // channels
        unbiased = variance * (count / (count - 1))
        for running, now in ((running_mean, mean), (running_variance, unbiased)):
            running.assign((running * (1 - momentum)).plus_product(now, momentum))
    return _channels_first(y, x.shape), mean, scale


@lowers("native_batch_norm_backward")
def batch_norm_backward(dy: Value, x: Value, *arguments: Any) -> tuple[Value, Value, Value]:
    weight, running_mean, running_variance, mean, scale, is_training, epsilon, _ = arguments
    if is_training:
        arrays = _channels_last(dy, 1), _channels_last(x, 1)
        dx, dweight, dbias = _gradients(*arrays, mean, scale, weight)
        return _channels_first(dx, x.shape), dweight, dbias
    axes, scale = [0, *range(2, len(x.shape))], _inverse_std(running_variance, epsilon)
    dweight = (dy * (x - _by_channel(x, running_mean))).sum(axes).squeeze(axes) * scale
    dx = dy * _by_channel(x, scale * weight if weight else scale)
    return dx, dweight, dy.sum(axes).squeeze(axes)
