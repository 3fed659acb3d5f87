"""Arithmetic, comparisons and logic."""

import functools
import math
import operator
from typing import Any

import torch

from hucc.capture.lowerings.registry import LOWERINGS, lowers, require
from hucc.capture.values import FLOAT, INTEGER, Value, are_integers

for _name in (
    "abs",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "tanh",
    "sigmoid",
    "erf",
    "sin",
    "cos",
):
    LOWERINGS[_name] = operator.methodcaller("apply", _name)


def _applying(function: str, x: Value, other: Any) -> Value:
    return x.apply(function, other)


for _name, _function in {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "maximum": "maximum",
    "minimum": "minimum",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "atan2": "atan2",
    "fmod": "remainder",
}.items():
    LOWERINGS[_name] = functools.partial(_applying, _function)

LOWERINGS.update(
    gt=operator.gt,
    ge=operator.ge,
    neg=operator.neg,
    reciprocal=lambda x: 1.0 / x,
    rsqrt=lambda x: 1.0 / x.apply("sqrt"),
    exp2=lambda x: x.builder.map("power", 2.0, x),
    tan=lambda x: x.apply("sin") / x.apply("cos"),
    sinh=lambda x: (x.apply("expm1") - (-x).apply("expm1")) * 0.5,
    cosh=lambda x: (x.apply("exp") + (-x).apply("exp")) * 0.5,
    atan=lambda x: x.apply("atan2", 1.0),
    atanh=lambda x: (x.apply("log1p") - (-x).apply("log1p")) * 0.5,
    logit=lambda x: (x / (1.0 - x)).apply("log"),
    logit_backward=lambda dy, x: dy / (x * (1.0 - x)),
    isnan=lambda x: x.apply("not_equal", x),
    isinf=lambda x: x.apply("abs").apply("equal", math.inf),
    logical_not=lambda x: x.apply("equal", False),
    logical_and=lambda x, y: _truth(x) * _truth(y),
    logical_or=lambda x, y: _truth(x).apply("maximum", _truth(y)),
    logical_xor=lambda x, y: _truth(x).apply("not_equal", _truth(y)),
    where=lambda condition, x, y: condition.where(x, y),
    masked_fill=lambda x, mask, value: mask.where(_like(x, value), x),
    addcmul=lambda x, first, second, value=1: x.plus_product(_scaled(first, value), second),
    addcdiv=lambda x, first, second, value=1: x.plus_product(first / second, value),
)


def _truth(x: Value) -> Value:
    return x.to(torch.bool)


def _like(x: Value, value: Any) -> Value:
    return x.builder.cast(value, x.dtype)


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Value) and value == number


def _scaled(x: Any, factor: Any) -> Any:
    return x if _is(factor, 1) else x * factor


def _builder_of(*values: Any) -> Any:
    return next(each.builder for each in values if isinstance(each, Value))


@lowers("add")
def add(x: Any, other: Any, alpha: Any = 1) -> Any:
    return x + other if _is(alpha, 1) else _builder_of(x, other).map("add_product", x, other, alpha)


@lowers("sub")
def subtract(x: Any, other: Any, alpha: Any = 1) -> Any:
    return x - other if _is(alpha, 1) else add(x, other, -alpha)


@lowers("rsub")
def subtract_from(x: Value, other: Any, alpha: Any = 1) -> Any:
    return subtract(other, x, alpha)


@lowers("mul")
def multiply(x: Any, other: Any) -> Any:
    return x * other


@lowers("div")
def divide(x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / other
    if rounding_mode == "floor":
        return floor_divide(x, other)
    return truncate(_builder_of(x, other).map("divide", x, other))


@lowers("remainder")
def remainder(x: Any, other: Any) -> Value:
    """The result has the sign of `other`."""
    builder = _builder_of(x, other)
    left: Value = builder.map("remainder", x, other)
    is_opposed = (left < 0).apply("not_equal", builder.map("less", other, 0))
    return (left.apply("not_equal", 0) * is_opposed).where(left + other, left)


@lowers("floor_divide")
def floor_divide(x: Any, other: Any) -> Value:
    multiple: Value = x - remainder(x, other)
    quotient = multiple.apply("divide", other)
    return quotient if quotient.dtype is INTEGER else quotient.apply("round")


@lowers("floor")
def floor(x: Value) -> Value:
    return x.apply("floor") if x.dtype is FLOAT else x


@lowers("ceil")
def ceil(x: Value) -> Value:
    return -floor(-x)


@lowers("round.default")
def nearest(x: Value) -> Value:
    return x.apply("round") if x.dtype is FLOAT else x


@lowers("trunc")
def truncate(x: Value) -> Value:
    return (x < 0).where(ceil(x), floor(x)) if x.dtype is FLOAT else x


@lowers("sign", "sgn")
def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


@lowers("pow")
def power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Value):
        require(not are_integers([x, exponent]), "integers")
        return exponent.builder.map("power", x, exponent)
    if exponent in (0.5, -0.5):
        return x.apply("sqrt") if exponent > 0 else 1.0 / x.apply("sqrt")
    if exponent in (1, 2, 3, 4, -1, -2):
        base = x.to(FLOAT) if isinstance(exponent, float) else x
        product = functools.reduce(operator.mul, [base] * abs(int(exponent)))
        return product if exponent > 0 else 1.0 / product
    require(not are_integers([x, exponent]), "integers")
    return x.apply("power", exponent)


@lowers("clamp")
def clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    x = x if low is None else x.apply("maximum", low)
    return x if high is None else x.apply("minimum", high)


@lowers("lerp")
def lerp(start: Value, end: Value, weight: Any) -> Value:
    """As in torch, it starts from the nearer end, so that both ends are exact."""
    gap = end - start
    if isinstance(weight, Value):
        is_near_start = weight.apply("abs") < 0.5
        return is_near_start.where(
            start.plus_product(gap, weight), end.plus_product(gap, weight - 1)
        )
    return (
        start.plus_product(gap, weight) if abs(weight) < 0.5 else end.plus_product(gap, weight - 1)
    )


@lowers("xlogy")
def xlogy(x: Any, y: Any) -> Value:
    builder = _builder_of(x, y)
    product: Value = x * builder.map("log", y)
    is_zero: Value = builder.map("equal", x, 0.0) * builder.map("equal", y, y)
    return is_zero.where(0.0, product)


@lowers("logaddexp")
def logaddexp(x: Value, y: Value) -> Value:
    gap = x.apply("equal", y).where(0.0, -(x - y).apply("abs"))  # equal infinities would give NaN
    return x.apply("maximum", y) + gap.apply("exp").apply("log1p")


@lowers("nan_to_num")
def nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    largest = torch.finfo(FLOAT).max
    if x.dtype is not FLOAT:
        return x
    for special, given, default in ((math.inf, posinf, largest), (-math.inf, neginf, -largest)):
        x = x.apply("equal", special).where(default if given is None else given, x)
    return x.apply("equal", x).where(x, nan or 0.0)


def _bitwise(on_integers: str, on_bools: str, x: Value, other: Any) -> Value:
    are_bools = {x.dtype, getattr(other, "dtype", type(other))} <= {torch.bool, bool}
    return x.apply(on_bools if are_bools else on_integers, other)


for _name, _function in {"and": "multiply", "or": "maximum", "xor": "not_equal"}.items():
    LOWERINGS[f"bitwise_{_name}"] = functools.partial(_bitwise, f"bit_{_name}", _function)


@lowers("bitwise_not")
def invert(x: Value) -> Value:
    return x.apply("equal", False) if x.dtype is torch.bool else -1 - x
