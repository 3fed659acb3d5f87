"""Makes steps read what was copied or computed before, which leaves the repetitions unused."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import torch

from hucc import _native
from hucc.capture.rewrites.layouts import covers_buffer, layout, translated
from hucc.capture.trace import Buffer
from hucc.capture.values import FLOAT, Step, Value

_Function = _native.Elementwise
_COMPARISONS = {_Function.less, _Function.less_equal, _Function.equal, _Function.not_equal}
_LOGIC = {_Function.multiply, _Function.maximum, _Function.minimum}  # of 0 and 1, they give those


class _Copy(NamedTuple):
    target: Value
    source: Value
    version: int  # of the source's buffer


def share(steps: list[Step]) -> list[Step]:
    state = _State()
    return [state.rewrite(step) for step in steps]


class _State:
    """What is known about the buffers after the steps so far."""

    def __init__(self) -> None:
        self._versions: dict[Buffer, int] = defaultdict(int)  # how often each has been written
        self._copies: dict[Buffer, _Copy] = {}  # temporary buffers that equal something else
        self._truths: dict[Buffer, torch.dtype] = {}  # those that hold only 0 and 1
        self._results: dict[Hashable, tuple[Value, int]] = {}  # by the work that gave them

    def rewrite(self, step: Step) -> Step:
        method, arguments, writes = step
        work: Hashable = None
        is_truth = False
        if method == "map":
            function, (target, *inputs) = arguments
            inputs = [self._original(each, writes) for each in inputs]
            arguments, work = [function, [target, *inputs]], (function, *map(self._key, inputs))
            is_truth = function in _COMPARISONS or (
                function in _LOGIC and all(map(self._is_truth, inputs))
            )
        elif method == "copy":
            target, source = arguments
            arguments = [target, source := self._original(source, writes, converts=True)]
            is_truth = self._is_truth(source)
            work = target.dtype, self._key(source)
        elif method == "accumulate":
            arguments = [*arguments[:2], self._original(arguments[2], writes)]
        elif method in ("matrix_product", "pair"):
            target, *others = arguments
            others = [
                self._original(x, writes, alike=True) if type(x) is Value else x for x in others
            ]
            arguments = [target, *others]
            work = tuple(self._key(x) if type(x) is Value else x for x in others)
        for buffer in writes:
            self._versions[buffer] += 1
            self._copies.pop(buffer, None)
            self._truths.pop(buffer, None)
        step = Step(method, arguments, writes)
        if work is None or not covers_buffer(target):
            return step
        if is_truth:
            self._truths[target.buffer] = target.dtype
        if method != "copy" or not self._is_exact(*arguments):
            earlier, version = self._results.get(work, (target, -1))
            if version != self._versions[earlier.buffer] or earlier.dtype is not target.dtype:
                self._results[work] = target, self._versions[target.buffer]
                return step
            step = Step("copy", [target, earlier], writes)
        source = step.arguments[1]
        if target.buffer.memory is None and source.buffer is not target.buffer:
            self._copies[target.buffer] = _Copy(target, source, self._versions[source.buffer])
        return step

    def _is_truth(self, value: Value) -> bool:
        return value.dtype is torch.bool or self._truths.get(value.buffer) is value.dtype

    def _is_exact(self, target: Value, source: Value) -> bool:
        is_float_truth = source.dtype is FLOAT and self._is_truth(source)
        return target.dtype is source.dtype or (target.dtype is torch.bool and is_float_truth)

    def _key(self, value: Value) -> Hashable:
        return value.buffer, self._versions[value.buffer], layout(value)

    def _original(
        self,
        value: Value,
        writes: list[Buffer],
        converts: bool = False,
        alike: bool = False,
    ) -> Value:
        """Returns a view of what `value` is a copy of, if that is still there, or else `value`.

        Args:
            value: An input of a step.
            writes: What that step writes, which it must not start to read.
            converts: Whether the step takes any dtype.
            alike: Whether the strides must stay, as the copy may be there to change them.
        """
        if not (copy := self._copies.get(value.buffer)):
            return value
        target, source, version = copy
        if (
            version != self._versions[source.buffer]
            or source.buffer in writes
            or value.buffer in writes
            or (source.dtype is not value.dtype and not converts)
        ):
            return value
        found = translated(value, target, source)
        return value if found is None or (alike and found.strides != value.strides) else found
