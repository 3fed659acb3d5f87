"""Activation functions and their backward passes. `dy` is the gradient of the output `y`."""

import math

from hucc.capture.lowerings.pointwise import clamp
from hucc.capture.lowerings.registry import LOWERINGS, lowers
from hucc.capture.values import FLOAT, Value

_GELU_CUBIC, _GELU_SCALE = 0.044715, math.sqrt(2 / math.pi)

LOWERINGS.update(
    relu=lambda x: x.apply("relu") if x.dtype is FLOAT else x.apply("maximum", 0),
    hardtanh=lambda x, low=-1, high=1: clamp(x, low, high),
    hardtanh_backward=lambda dy, x, low, high: ((x <= low) + (x >= high)).where(0.0, dy),
    leaky_relu=lambda x, slope=0.01: (x > 0).where(x, x * slope),
    leaky_relu_backward=lambda dy, x, slope, _: (x > 0).where(dy, dy * slope),
    tanh_backward=lambda dy, y: dy.apply("tanh_backward", y),
    sigmoid_backward=lambda dy, y: dy * (1.0 - y) * y,
    silu=lambda x: x * x.apply("sigmoid"),
    log_sigmoid_backward=lambda dy, x, _: dy * (-x).apply("sigmoid"),
)


@lowers("threshold_backward")
def threshold_backward(dy: Value, x: Value, threshold: float) -> Value:
    return (x <= threshold).where(0.0, dy) if threshold else dy.apply("relu_backward", x)


@lowers("silu_backward")
def silu_backward(dy: Value, x: Value) -> Value:
    gate = x.apply("sigmoid")
    return dy * gate * (x * (1.0 - gate) + 1.0)


@lowers("mish_backward")
def mish_backward(dy: Value, x: Value) -> Value:
    gate = softplus(x).apply("tanh")
    return dy * gate.plus_product(x * x.apply("sigmoid"), 1.0 - gate * gate)


@lowers("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return (x > 0).where(x * scale, (x * input_scale).apply("expm1") * (alpha * scale))


@lowers("elu_backward")
def elu_backward(
    dy: Value, alpha: float, scale: float, input_scale: float, is_output: bool, x: Value
) -> Value:
    raised = x + alpha * scale if is_output else (x * input_scale).apply("exp") * (alpha * scale)
    return dy * (x <= 0).where(raised * input_scale, float(scale))


@lowers("softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x * beta
    return (scaled > threshold).where(x, scaled.apply("exp").apply("log1p") / beta)


@lowers("softplus_backward")
def softplus_backward(dy: Value, x: Value, beta: float, threshold: float) -> Value:
    scaled = x * beta
    return (scaled > threshold).where(dy, dy * scaled.apply("sigmoid"))


LOWERINGS["mish"] = lambda x: x * softplus(x).apply("tanh")
LOWERINGS["log_sigmoid_forward"] = lambda x: (-softplus(-x), None)


def _gelu_gate(x: Value, approximate: str) -> Value:
    """Returns 2 Phi(x) - 1, or its approximation."""
    if approximate == "none":
        return (x * math.sqrt(0.5)).apply("erf")
    return (x.plus_product(x * x, x * _GELU_CUBIC) * _GELU_SCALE).apply("tanh")


@lowers("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return x.apply("gelu")
    half = x * 0.5
    return half.plus_product(half, _gelu_gate(x, approximate))


@lowers("gelu_backward")
def gelu_backward(dy: Value, x: Value, approximate: str = "none") -> Value:
    gate, square = _gelu_gate(x, approximate), x * x
    if approximate == "none":
        slope = (square * -0.5).apply("exp")
    else:
        slope = (1.0 - gate * gate) * (square * (3 * _GELU_CUBIC) + 1.0)
    return dy * ((gate + 1.0).plus_product(x * _GELU_SCALE, slope) * 0.5)


@lowers("_softmax")
def softmax(x: Value, axis: int, _: object = None) -> Value:
    raised = (x - x.reduce("maximum", [axis])).apply("exp")
    return raised / raised.sum([axis])


@lowers("_log_softmax")
def log_softmax(x: Value, axis: int, _: object = None) -> Value:
    shifted = x - x.reduce("maximum", [axis])
    return shifted - shifted.apply("exp").sum([axis]).apply("log")


@lowers("_softmax_backward_data")
def softmax_backward(dy: Value, y: Value, axis: int, _: object) -> Value:
    return y * (dy - (dy * y).sum([axis]))


@lowers("_log_softmax_backward_data")
def log_softmax_backward(dy: Value, y: Value, axis: int, _: object) -> Value:
    return dy.plus_product(y.apply("exp"), -dy.sum([axis]))
