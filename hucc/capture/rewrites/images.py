"""Keeps temporary images channels-last, as the core's layers take them, whatever torch did."""

import math
from collections import defaultdict

from hucc.capture.rewrites.layouts import covers_buffer, memory_order, relaid, replaced
from hucc.capture.trace import Buffer
from hucc.capture.values import Shape, Step, Value

_TAKE_ANY_STRIDES = {"map", "accumulate", "copy", "index"}
_MIN_COUNT = 1024  # a smaller array is not worth a transposing copy


def put_channels_last(steps: list[Step]) -> list[Step]:
    """Lays out anew the arrays that meet a channels-last one, and the others of their shapes.

    The copies between the two layouts then change nothing, so that later passes can drop them.
    """
    images: dict[Buffer, Shape] = {}
    for step in steps:
        if step.method in ("copy", "map") and len((values := step.values)[0].shape) == 4:
            for one in values:
                for other in values:
                    if shape := _shape_if_channels_first(one, other):
                        images[one.buffer] = shape
    if not (shapes := set(images.values())):
        return steps
    views: dict[Buffer, list[Value]] = defaultdict(list)
    others: dict[Buffer, list[int]] = defaultdict(list)  # the steps that care about its layout
    for index, step in enumerate(steps):
        for value in step.values:
            if step.method not in _TAKE_ANY_STRIDES:
                others[value.buffer].append(index)
                continue
            views[value.buffer].append(value)
            if value.shape in shapes and value.is_contiguous and covers_buffer(value):
                images[value.buffer] = value.shape
    new: dict[Value, Value] = {}
    changed: dict[int, list[Step]] = {}
    for buffer, (batch, channels, *sides) in images.items():
        if buffer.memory is not None or len({each.dtype for each in views[buffer]}) > 1:
            continue
        area = math.prod(sides)
        products = {i: _reordered(steps[i], buffer, batch, channels, area) for i in others[buffer]}
        axes = (batch, channels * area), (channels, 1), (area, channels)
        can_change = all(each and index not in changed for index, each in products.items())
        if can_change and (own := relaid(views[buffer], axes)):
            new |= own
            changed |= products
    return replaced([each for i, step in enumerate(steps) for each in changed.get(i, [step])], new)


def _reordered(step: Step, buffer: Buffer, batch: int, channels: int, area: int) -> list[Step]:
    """Returns the steps of a dense layer's product once its flattened images are channels-last.

    They reorder the weight or its gradient instead. There are none unless that is much smaller.
    """
    if step.method != "matrix_product" or sum(x.buffer is buffer for x in step.values) > 1:
        return []
    c, a, b, start, epilogue, saved = step.arguments
    flat = next(each for each in step.values if each.buffer is buffer)
    is_plain = start is None and saved is None
    if flat.shape != (1, batch, channels * area) or not flat.is_contiguous:
        return []
    if flat is not a and not (is_plain and (flat is b or flat is c)):
        return []
    weight = b.transposed() if flat is a else b if flat is c else c
    if len(weight.shape) != 3 or weight.dtype is not flat.dtype or 2 * weight.shape[1] > batch:
        return []
    _, down, right = weight.strides
    old = weight.strided((weight.shape[1], area, channels), (down, right, right * area))
    new = old.builder.empty(old.shape)
    matrix = new.reshape(*weight.shape)
    if flat is b:
        product = Step(step.method, [matrix, a, b, start, epilogue, saved], [new.buffer])
        return [product, Step("copy", [old, new], step.writes)]
    arguments = [c, a, matrix.transposed() if flat is a else matrix, start, epilogue, saved]
    return [Step("copy", [new, old], [new.buffer]), Step(step.method, arguments, step.writes)]


def _shape_if_channels_first(one: Value, other: Value) -> Shape | None:
    """Returns [batch, channels, height, width], if `one` lies so and `other` is channels-last."""
    batch, channels, height, width = order = memory_order(one.strides)
    is_last = memory_order(other.strides) == (batch, height, width, channels) and all(other.strides)
    return tuple(one.shape[axis] for axis in order) if is_last and covers_buffer(one) else None


def align_images(steps: list[Step]) -> list[Step]:
    """Where an elementwise step mixes layouts, a copy does the transposing, and does only that."""
    aligned = []
    for step in steps:
        if step.method in ("copy", "map"):
            target, *inputs = step.values
            converts = step.method == "copy" and target.dtype is not inputs[0].dtype
            if len(target.shape) == 4 and (converts or step.method == "map"):
                new = {each: _like(target, each) for each in inputs if _crosses(target, each)}
                aligned += [Step("copy", [copy, old], [copy.buffer]) for old, copy in new.items()]
                (step,) = replaced([step], new)
        aligned.append(step)
    return aligned


def _crosses(target: Value, source: Value) -> bool:
    """Whether both are large, and their adjacent elements lie along different axes."""
    axes = [axis for axis, size in enumerate(target.shape) if size > 1]
    if target.count < _MIN_COUNT or not all(source.strides[axis] for axis in axes):
        return False
    return min(axes, key=target.strides.__getitem__) != min(axes, key=source.strides.__getitem__)


def _like(model: Value, value: Value) -> Value:
    """Returns a new array for the value, with its axes in the model's order in memory."""
    order = memory_order(model.strides)
    empty = value.builder.empty([value.shape[axis] for axis in order], value.dtype)
    return empty.permute([order.index(axis) for axis in range(len(order))])
