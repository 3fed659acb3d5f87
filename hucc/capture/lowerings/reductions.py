"""Sums, extrema, norms and variances along axes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from hucc.capture.lowerings.pointwise import power
from hucc.capture.lowerings.registry import LOWERINGS, lowers, require
from hucc.capture.values import FLOAT, Value

Axes = int | Sequence[int] | None  # None and an empty list both mean all axes


def _axes(x: Value, axes: Axes) -> Sequence[int]:
    if not x.shape:
        return []
    return [axes] if isinstance(axes, int) else axes or range(len(x.shape))


def _finish(result: Value, axes: Axes, keepdim: bool) -> Value:
    return result if keepdim else result.squeeze(_axes(result, axes))


def _reducing(name: str, function: str, of_truth: bool = False) -> None:
    @lowers(name)
    def reduce(x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
        require(axes != [] or not of_truth, "an empty list of axes")
        x = x.to(torch.bool) if of_truth else x
        result = _finish(x.reduce(function, _axes(x, axes)), axes, keepdim)
        return result.to(torch.bool) if of_truth else result  # torch's may be uint8, holding 0 or 1


for _name in ("amax", "max.default"):
    _reducing(_name, "maximum")
for _name in ("amin", "min.default"):
    _reducing(_name, "minimum")
_reducing("sum", "add")
_reducing("prod", "multiply")
_reducing("any", "add", of_truth=True)
_reducing("all", "multiply", of_truth=True)


@lowers("mean")
def mean(x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
    return _finish(x.mean(_axes(x, axes)), axes, keepdim)


def _extreme(function: str, x: Value, axis: int, keepdim: bool = False) -> tuple[Value, Value]:
    """Returns the largest or smallest value along an axis, and the first index that holds it."""
    require(x.shape and x.shape[axis] < 2**24, "so long or so short an axis")
    size, best = x.shape[axis], x.reduce(function, [axis])
    places = x.builder.bound_to(torch.arange(size, dtype=FLOAT))
    places = places.strided(x.shape, [int(i == axis % len(x.shape)) for i in range(len(x.shape))])
    is_best = x.apply("equal", best) + x.apply("not_equal", x)  # NaN beats every number
    index = is_best.where(places, float(size)).reduce("minimum", [axis])
    return _finish(best, axis, keepdim), _finish(index, axis, keepdim)


def _place_of_extreme(
    function: str, x: Value, axis: int | None = None, keepdim: bool = False
) -> Value:
    if axis is None:
        return _extreme(function, x.reshape(x.count), 0)[1]
    return _extreme(function, x, axis, keepdim)[1]


for _name, _function in {"max": "maximum", "min": "minimum"}.items():
    LOWERINGS[f"{_name}.dim"] = functools.partial(_extreme, _function)
    LOWERINGS[f"arg{_name}"] = functools.partial(_place_of_extreme, _function)


@lowers("logsumexp")
def logsumexp(x: Value, axes: Axes, keepdim: bool = False) -> Value:
    largest = x.to(FLOAT).reduce("maximum", _axes(x, axes))
    shift = largest.apply("abs").apply("equal", math.inf).where(0.0, largest)
    total = (x - shift).apply("exp").sum(_axes(x, axes))
    return _finish(total.apply("log") + shift, axes, keepdim)


@lowers("linalg_vector_norm", "norm")
def norm(x: Value, order: float | None = 2, axes: Axes = None, keepdim: bool = False) -> Value:
    order, along = 2 if order is None else order, _axes(x, axes)
    if math.isinf(order):
        result = x.apply("abs").reduce("maximum" if order > 0 else "minimum", along)
    elif order == 0:
        result = x.apply("not_equal", 0).sum(along)
    else:
        result = power(power(x if order == 2 else x.apply("abs"), order).sum(along), 1 / order)
    return _finish(result, axes, keepdim)


def _moments(
    takes_root: bool, x: Value, axes: Axes = None, correction: Any = None, keepdim: bool = False
) -> tuple[Value, Value]:
    """Returns the variance or the standard deviation, and the mean."""
    average = x.mean(_axes(x, axes))
    centred = x - average
    freedom = x.count // average.count - (1 if correction is None else correction)
    variance = (centred * centred).sum(_axes(x, axes)) / float(max(freedom, 0))
    spread = variance.apply("sqrt") if takes_root else variance
    return _finish(spread, axes, keepdim), _finish(average, axes, keepdim)


LOWERINGS["var_mean.correction"] = functools.partial(_moments, False)
LOWERINGS["std_mean.correction"] = functools.partial(_moments, True)
LOWERINGS["var.correction"] = lambda *arguments, **keys: _moments(False, *arguments, **keys)[0]
LOWERINGS["std.correction"] = lambda *arguments, **keys: _moments(True, *arguments, **keys)[0]


def _cumulating(name: str, function: str) -> None:
    @lowers(name)
    def cumulate(x: Value, axis: int) -> Value:
        """Each round doubles the number of elements that every result covers."""
        totals, size, reach = x.apply("add", 0), x.shape[axis] if x.shape else 1, 1
        while reach < size:
            later = totals.narrow(axis, reach, size - reach)
            later.copy_from(later.apply(function, totals.narrow(axis, 0, size - reach)))
            reach *= 2
        return totals


_cumulating("cumsum", "add")
_cumulating("cumprod", "multiply")


@lowers("_assert_async")
def check(conditions: Value, message: str = "an assertion failed") -> None:
    builder = conditions.builder
    builder.add("check", conditions.to(torch.bool), f"{message}, at {builder.origin}", writes=[])


@lowers("_is_all_true")
def validate(conditions: Value) -> bool:
    """torch.distributions raises an error unless this is true, and so does the program."""
    check(
        conditions, "a distribution got a parameter or a value that it does not allow, such as NaN"
    )
    return True
