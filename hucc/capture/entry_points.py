"""Intercepts those functions of torch that read tensors without an operation showing it."""

import ast
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hucc.capture.assertions import running_assertion
from hucc.capture.equivalents import WITH_EQUIVALENTS, call_equivalent
from hucc.capture.metric_reads import Reading, is_metric
from hucc.capture.selections import Selections
from hucc.capture.sources import current_origin
from hucc.capture.syntax import called_name
from hucc.capture.trace import leaves_in

if TYPE_CHECKING:
    from hucc.capture.recorder import Recorder

READS_VALUE = (
    "reads a tensor's value in Python. Keep it in a tensor, as with `torch.where` in place of "
    "`if`, or `x[i].clone()` in place of `x[i]`"
)
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_CONVERSIONS = (Tensor.__float__, Tensor.__int__, Tensor.item)
_READS: set[Any] = {Tensor.__bool__, Tensor.__float__, Tensor.item}
_READS |= {torch.equal, Tensor.equal, torch.allclose, Tensor.allclose}
_WATCHED = {*_CONSTRUCTORS, *_CONVERSIONS, *_READS, *WITH_EQUIVALENTS, Tensor.__getitem__}
_ORDERS = ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq
_COMPARISONS: dict[str, Callable[..., Tensor | None]] = {
    "equal": lambda x, other: (x == other).all() if x.shape == other.shape else None,
    "allclose": lambda *arguments, **keywords: torch.isclose(*arguments, **keywords).all(),
}


class EntryPoints(TorchFunctionMode):
    """Refuses the record if a tensor's values would end up as constants."""

    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder, self._refuse = recorder, recorder.refuse
        self.selections = Selections(recorder)
        self._floats: list[tuple[float, Tensor]] = []

    def tensor_behind(self, metric: Any) -> Any:
        """Returns the tensor from which a metric was read, or else the metric."""
        if isinstance(metric, Reading):
            return metric.tensor
        return next((tensor for value, tensor in self._floats if value is metric), metric)

    def _read(self, frame: FrameType, function: Any, arguments: Any, keywords: Any) -> Any:
        """Records a read that steers nothing, and returns its result. Otherwise returns None."""
        x = arguments[0] if arguments else None
        # The recorder itself knows the checks of torch.distributions, which need no Python.
        is_validation = frame.f_globals.get("__name__") == "torch.distributions.distribution"
        if self._recorder.trace.refusal or is_validation or x is None:
            return None
        name = {Tensor.item: "item", Tensor.__float__: "float"}.get(function)
        with self._recorder.paused():
            is_reported = name and x.numel() == 1 and is_metric(frame, name)
            assertion = running_assertion(frame) if x.is_cpu else None
        if is_reported:
            copy = x.detach().to(torch.float32, copy=True)
            if name == "item":
                return Reading(copy)
            with self._recorder.paused():  # a new object. A CUDA capture allows no read.
                self._floats.append((float(copy if x.is_cpu else "nan"), copy))
            return self._floats[-1][0]
        if not assertion:
            return None
        call, conditions = assertion.call, assertion.conditions
        if function is Tensor.__bool__:
            tested = x if assertion.tests_truth else None
        elif called_name(call) != (name or function.__name__):
            return None
        elif call in conditions:
            tested = x if name else _COMPARISONS[function.__name__](*arguments, **keywords)
        else:
            outer = call.parent
            if (
                name
                and outer in conditions
                and called_name(outer) in ("isnan", "isinf", "isfinite")
            ):
                tested = getattr(x.detach(), called_name(outer) or "")()
            else:
                outer = outer.parent if called_name(outer) == "abs" else outer
                is_compared = outer in conditions and isinstance(outer, ast.Compare)
                is_compared = is_compared and all(isinstance(op, _ORDERS) for op in outer.ops)
                if name == "item" and is_compared and x.numel() == 1:
                    return x.detach().reshape(())  # the test of the comparison is the next read
                return None
        if tested is None:
            return None
        with self._recorder.paused():
            value, truth = function(*arguments, **keywords), bool(tested)
        condition = tested.detach() if truth else tested.logical_not()
        self._recorder.add_assertion(condition, *assertion.failure)
        return value

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if not (keywords or function in _WATCHED or self.selections.has_begun):
            return function(*arguments)
        keywords = keywords or {}
        if not self._recorder.trace.refusal:
            result = self.selections.apply(function, arguments, keywords)
            if result is NotImplemented and not self._recorder.trace.refusal:
                result = call_equivalent(sys._getframe(1), function, arguments, keywords)
            if result is not NotImplemented:
                return result
        if function in _READS:
            value = self._read(sys._getframe(1), function, arguments, keywords)
            if value is not None:
                return value
        if function in _CONVERSIONS:
            self._refuse(f"{current_origin()} {READS_VALUE}")
        elif function in _CONSTRUCTORS:
            lists = [
                each for each in (*arguments, *keywords.values()) if isinstance(each, list | tuple)
            ]
            if tensors_in(lists):
                self._refuse(
                    f"{current_origin()} reads a list of tensors, where torch.stack would not"
                )
        return function(*arguments, **keywords)


def tensors_in(value: Any) -> list[Tensor]:
    """Returns the tensors in nested lists and tuples."""
    return leaves_in(value, Tensor)
