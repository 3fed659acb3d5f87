"""MLPs and normalisation layers. `dy` is the gradient of the output."""

from collections.abc import Sequence
from typing import Any

from hucc import _native
from hucc.capture.lowerings.registry import lowers
from hucc.capture.trace import Buffer
from hucc.capture.values import Value


@lowers("mlp_forward")
def mlp_forward(
    mlp: _native.Ensemble, x: Value, parameters: Sequence[Value], key: int | None
) -> Value:
    """`key` names this pass for its backward pass, and is None if it has none."""
    builder, (*members, width) = x.builder, parameters[-1].shape
    y, tape = builder.empty((*members, x.shape[0], width)), None if key is None else Buffer(0)
    builder.notes[key] = tape, x.shape, [each.shape for each in parameters]
    builder.multiplications += x.shape[0] * sum(each.count for each in parameters[::2])
    builder.add("mlp_forward", mlp, x.contiguous(), y, tape, writes=[y])
    if tape:
        builder.steps[-1].writes.append(tape)
    return y


@lowers("mlp_backward")
def mlp_backward(
    key: int, dy: Value, of_input: bool, of_parameters: bool
) -> tuple[Any, list[Value]]:
    builder = dy.builder
    tape, input_shape, shapes = builder.notes[key]
    dx = builder.empty(input_shape) if of_input else None
    gradients = [builder.empty(shape) for shape in shapes if of_parameters]
    builder.multiplications += 2 * input_shape[0] * sum(each.count for each in gradients[::2])
    written = [*gradients, *([dx] if dx else [])]
    builder.add("mlp_backward", tape, dy.contiguous(), dx, gradients, writes=written)
    return dx, gradients


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    if weight and bias:
        return bias.plus_product(x, weight)
    return x * weight if weight else x + bias if bias else x


def _statistics(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """Returns the mean, x less that mean, and the biased variance."""
    mean = x.mean(axes)
    centred = x - mean
    return mean, centred, (centred * centred).mean(axes)


def _inverse_std(variance: Value, epsilon: float) -> Value:
    return 1.0 / (variance + epsilon).apply("sqrt")


def _through_statistics(slopes: Value, normal: Value, axes: Sequence[int]) -> Value:
    """Removes from the gradient of `normal` the parts that its mean and its variance absorb."""
    return (slopes - slopes.mean(axes)).plus_product(normal, -(slopes * normal).mean(axes))


@lowers("native_layer_norm")
def layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, Value, Value]:
    mean, centred, variance = _statistics(x, range(-len(shape), 0))
    scale = _inverse_std(variance, epsilon)
    return _affine(centred * scale, weight, bias), mean, scale


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    dy: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    scale: Value,
    weight: Value | None,
    *_: object,
) -> tuple[Value, Value, Value]:
    normal, rows = (x - mean) * scale, range(len(x.shape) - len(shape))
    dx = _through_statistics(dy * weight if weight else dy, normal, range(-len(shape), 0)) * scale
    return dx, (dy * normal).sum(rows).squeeze(rows), dy.sum(rows).squeeze(rows)


def _by_channel(x: Value, *vectors: Value | None) -> list[Any]:
    """Returns views of the vectors that broadcast along axis 1 of x."""
    tail = [1] * (len(x.shape) - 2)
    return [v and v.strided([1, *v.shape, *tail], [0, *v.strides, *tail]) for v in vectors]


@lowers("native_batch_norm")
def batch_norm(x: Value, *arguments: Any) -> tuple[Value, Value | None, Value | None]:
    *vectors, is_training, momentum, epsilon = arguments
    weight, bias, running_mean, running_variance = _by_channel(x, *vectors)
    if not is_training:
        normal = (x - running_mean) * _inverse_std(running_variance, epsilon)
        return _affine(normal, weight, bias), None, None
    axes = [0, *range(2, len(x.shape))]
    mean, centred, variance = _statistics(x, axes)
    if running_mean:
        count = x.count // mean.count
        unbiased = variance * (count / (count - 1))
        for running, now in ((running_mean, mean), (running_variance, unbiased)):
            running.assign((running * (1 - momentum)).plus_product(now, momentum))
    scale = _inverse_std(variance, epsilon)
    return _affine(centred * scale, weight, bias), mean.squeeze(axes), scale.squeeze(axes)


@lowers("native_batch_norm_backward")
def batch_norm_backward(dy: Value, x: Value, *arguments: Any) -> tuple[Value, Value, Value]:
    *vectors, is_training, epsilon, _ = arguments
    weight, running_mean, running_variance, mean, scale = _by_channel(x, *vectors)
    if not is_training:
        mean, scale = running_mean, _inverse_std(running_variance, epsilon)
    axes, normal = [0, *range(2, len(x.shape))], (x - mean) * scale
    slopes = _through_statistics(dy, normal, axes) if is_training else dy
    dx = slopes * (scale * weight if weight else scale)
    return dx, (dy * normal).sum(axes).squeeze(axes), dy.sum(axes).squeeze(axes)
