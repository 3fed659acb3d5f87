"""Lets a matrix product do the work of the elementwise step that alone takes its result."""

from collections import defaultdict

from hucc import _native
from hucc.capture.rewrites.layouts import covers_buffer, translated
from hucc.capture.trace import Buffer
from hucc.capture.values import FLOAT, Step, Value

_NONE = _native.Epilogue.none


def fold_epilogues(steps: list[Step]) -> list[Step]:
    """A product that takes over a step moves down to that step's place."""
    last_use = {buffer: index for index, step in enumerate(steps) for buffer in step.buffers}
    last_write: dict[Buffer, int] = defaultdict(int)
    pending: dict[Buffer, int] = {}  # the products whose results nothing has touched yet
    kept: dict[int, Step] = {}
    for index, step in enumerate(steps):
        for buffer in step.buffers:
            if (place := pending.pop(buffer, None)) is None:
                continue
            product = kept[place]
            is_only_use = last_use[buffer] == index or step.writes == [buffer]
            can_wait = all(last_write[each] <= place for each in product.buffers)
            if is_only_use and can_wait and (joined := _joined(product, step)):
                step = joined
                del kept[place]
        kept[index] = step
        last_write.update(dict.fromkeys(step.writes, index))
        if step.method == "matrix_product":
            result = step.arguments[0]
            if result.buffer.memory is None and covers_buffer(result):
                pending[result.buffer] = index
    return list(kept.values())


def _joined(product: Step, step: Step) -> Step | None:
    c, a, b, start, epilogue, saved = product.arguments
    if step.method == "copy":
        name, (target, *inputs) = "copy", step.arguments
    elif step.method == "map":
        name, (target, *inputs) = step.arguments[0].name, step.arguments[1]
    else:
        return None
    if name == "add" and inputs[1].buffer is c.buffer:
        inputs.reverse()
    taken, *others = inputs
    is_whole = taken.buffer is c.buffer and covers_buffer(taken) and target.dtype is FLOAT
    if not is_whole or any(each.buffer is c.buffer for each in others):
        return None
    overwritten = [each for each in others if each.buffer is target.buffer]
    if overwritten and not (name == "add" and overwritten[0].same_layout(target)):
        return None
    if target.buffer is c.buffer:
        if not target.same_layout(taken):
            return None
    elif target.buffer in product.buffers:
        return None
    result, *others = (_like(c, taken, each) for each in (target, *others))
    if result is None or None in others:
        return None
    if name in _native.Epilogue.__members__ and epilogue is _NONE:
        epilogue, saved = _native.Epilogue[name], others[0] if others else None
    elif name == "add" and epilogue is _NONE and start is None:
        start = others[0]
    elif name != "copy":
        return None
    if len(c.shape) > 3 and start is not None and start.buffer is result.buffer:
        return None  # the kernel would allow for rows that overlap, and so take no epilogue
    if not all(_is_aligned(result, each) for each in (start, saved)):
        return None
    return Step(product.method, [result, a, b, start, epilogue, saved], step.writes)


def _like(c: Value, taken: Value, other: Value) -> Value | None:
    """Returns `other` in the shape of c, unless neither its rows nor its columns are adjacent."""
    found = translated(c, taken, other)
    if found is None or found.strides == c.strides:
        return found
    return found if len(c.shape) == 3 and 1 in found.strides[1:] else None


def _is_aligned(result: Value, other: Value | None) -> bool:
    """Whether the kernel can read `other` in the order in which it writes the result."""
    if other is None or other.strides == result.strides:
        return True
    is_bias = not any(
        s for n, s in zip(other.shape[1:-1], other.strides[1:-1], strict=True) if n > 1
    )
    return is_bias and result.strides[-1] == 1
