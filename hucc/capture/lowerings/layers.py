"""The passes of a compiled MLP. `dy` is the gradient of the output."""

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
