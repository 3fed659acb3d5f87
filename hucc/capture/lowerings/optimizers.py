"""The fused steps of Adam and AdamW. Other optimisers are made of ordinary operations."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from hucc.capture.lowerings.pointwise import lerp
from hucc.capture.lowerings.registry import LOWERINGS, require
from hucc.capture.values import Value


def _bias_correction(beta: float, step: Value) -> Value:
    """Returns 1 - beta^step, which in float32 would lose most of its digits if computed so."""
    return -(step * (math.log(beta) if beta else -math.inf)).apply("expm1")


def _adam(
    is_decoupled: bool,
    *tensors: Sequence[Value],
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Value | None = None,
    found_inf: Value | None = None,
) -> None:
    require(grad_scale is None and found_inf is None, "a GradScaler")
    parameters, gradients, means, squares, largest_squares, steps = tensors
    factors = {}  # for each step count, which parameters often share
    for index, parameter in enumerate(parameters):
        gradient, mean, square, step = gradients[index], means[index], squares[index], steps[index]
        if (key := (step.buffer, step.offset)) not in factors:
            rate = -lr / _bias_correction(beta1, step)
            factors[key] = rate, 1.0 / _bias_correction(beta2, step).apply("sqrt")
        rate, root_scale = factors[key]
        gradient = -gradient if maximize else gradient
        if weight_decay and is_decoupled:
            parameter.assign(parameter * (1 - lr * weight_decay))
        elif weight_decay:
            gradient = gradient.plus_product(parameter, weight_decay)
        mean.assign(lerp(mean, gradient, 1 - beta1))
        square.assign((square * beta2).plus_product(gradient * (1 - beta2), gradient))
        if amsgrad:
            square = largest_squares[index].assign(largest_squares[index].apply("maximum", square))
        root = parameter.builder.map("add_product", eps, square.apply("sqrt"), root_scale)
        parameter.assign(parameter.plus_product(mean / root, rate))


LOWERINGS["_fused_adam"] = functools.partial(_adam, False)
LOWERINGS["_fused_adamw"] = functools.partial(_adam, True)
