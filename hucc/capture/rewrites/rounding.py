"""Lets a product round an operand to bfloat16 as it copies that into its panels."""

from collections import Counter, defaultdict

from hucc.capture.rewrites.layouts import layout
from hucc.capture.trace import Buffer
from hucc.capture.values import Step, Value

_MIN_SIZE = 32  # of a result's rows and columns. Narrower products have kernels of their own.
_VECTOR = 16


def round_in_products(steps: list[Step]) -> list[Step]:
    """Drops each `pair` step whose result only a product reads, and only to copy it."""
    uses = Counter(value.buffer for step in steps for value in step.values)
    last_write: dict[Buffer, int] = defaultdict(int)
    kept: dict[int, Step] = {}
    for index, step in enumerate(steps):
        if side := _copied_side(step):
            operand = step.arguments[side]
            place = last_write[operand.buffer]
            is_only_use = uses[operand.buffer] == 2 and operand.buffer.memory is None
            source = _unpaired(operand, 3 - side, steps[place]) if is_only_use else None
            if source and last_write[source.buffer] <= place and source.buffer not in step.writes:
                arguments = [*step.arguments[:side], source, *step.arguments[side + 1 :]]
                step = step._replace(arguments=arguments)
                del kept[place]
        kept[index] = step
        last_write.update(dict.fromkeys(step.writes, index))
    return list(kept.values())


def _copied_side(step: Step) -> int | None:
    """Returns the position among a product's arguments of the operand that it copies."""
    if step.method != "matrix_product" or any(len(each.shape) != 3 for each in step.values):
        return None
    result = step.arguments[0]
    # Weights that are laid out once for many runs are also rounded once.
    if min(result.shape[1:]) < _MIN_SIZE or result.builder.relays_weights:
        return None
    return 2 if result.strides[2] == 1 else 1


def _unpaired(operand: Value, axis: int, writer: Step) -> Value | None:
    """Returns the floats whose neighbours along the axis `writer` pairs to make the operand."""
    if writer.method != "pair":
        return None
    pairs, first, second = (x.unsqueeze(0) if len(x.shape) == 2 else x for x in writer.arguments)
    if layout(pairs) != layout(operand) or first.buffer is not second.buffer:
        return None
    if any(size % _VECTOR for size in pairs.shape[1:]):
        return None
    shape, strides = list(first.shape), list(first.strides)
    shape[axis], strides[axis] = 2 * shape[axis], second.offset - first.offset
    is_along_axis = first.strides == second.strides and first.strides[axis] == 2 * strides[axis]
    return first.strided(shape, strides) if is_along_axis and 1 in strides[1:] else None
