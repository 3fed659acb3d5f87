"""Lays out temporary arrays with a short last axis, such as logits, with that axis first.

Vectors then run along the batch, and a sum or a maximum over the short axis adds whole rows.
"""

from hucc.capture.rewrites.layouts import covers_buffer, memory_order, relaid, replaced
from hucc.capture.trace import Buffer
from hucc.capture.values import FLOAT, Step, Value

_MAX_WIDTH, _MIN_ROWS = 12, 16
_TAKE_ANY_STRIDES = {"map", "accumulate", "copy", "index"}


def transpose_narrow(steps: list[Step]) -> list[Step]:
    views: dict[Buffer, list[Value]] = {}
    first_steps: dict[Buffer, Step] = {}
    fixed: set[Buffer] = set()
    for step in steps:
        values = step.values
        is_product = step.method == "matrix_product" and all(len(x.shape) == 3 for x in values)
        for value in values:
            if value.buffer.memory is None:
                views.setdefault(value.buffer, []).append(value)
                first_steps.setdefault(value.buffer, step)
                if value.dtype is not FLOAT or not (is_product or step.method in _TAKE_ANY_STRIDES):
                    fixed.add(value.buffer)
    new: dict[Value, Value] = {}
    for buffer, values in views.items():
        if buffer not in fixed and buffer.size >= 2 * _MIN_ROWS * FLOAT.itemsize:
            step = first_steps[buffer]
            if _starts_layout(step) or any(each in new for each in step.values):
                new |= _transposed(values)
    return replaced(steps, new)


def _starts_layout(step: Step) -> bool:
    """Whether the step writes one layout as quickly as another."""
    if step.method == "copy":
        target, source = step.arguments
        return not covers_buffer(target) or not any(source.strides)
    return step.method == "matrix_product"


def _transposed(views: list[Value]) -> dict[Value, Value]:
    """Returns new views for all those of a buffer, or for none."""
    whole = next(filter(covers_buffer, views), None)
    if whole is None:
        return {}
    *outer, width = (whole.shape[i] for i in memory_order(whole.strides) if whole.shape[i] > 1)
    if not outer or width > _MAX_WIDTH or outer[-1] < _MIN_ROWS:
        return {}
    rows = outer[-1]
    axes = (whole.count // (rows * width), rows * width), (rows, 1), (width, rows)
    return relaid(views, axes)
