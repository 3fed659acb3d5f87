"""Recognises a read of a tensor whose value goes nowhere but into an update's metrics.

It follows the value through the source of the running functions. Any use that it does not know
counts as one that could steer Python.
"""

import ast
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from hucc.capture.sources import owner_of_frame
from hucc.capture.syntax import ancestors, called_name, running_call

# What holds the value: it is a NUMBER, or is in a DICT, in an UPDATE, or in a tuple. The last is
# written as its index there, paired with what holds the value at that index.
Holder = Any
NUMBER, DICT, UPDATE = "number", "dict", "update"
_ARITHMETIC = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.USub


def _applying(function: Callable[..., Tensor]) -> Callable[..., "Reading"]:
    return lambda *values: Reading(
        function(*(x.tensor if type(x) is Reading else x for x in values))
    )


class Reading:
    """Stands for the result of `item()` on its way to the metrics. It records arithmetic."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    __add__ = __radd__ = _applying(operator.add)
    __mul__ = __rmul__ = _applying(operator.mul)
    __sub__, __rsub__ = _applying(operator.sub), _applying(lambda a, b: b - a)
    __truediv__, __rtruediv__ = _applying(operator.truediv), _applying(lambda a, b: b / a)
    __neg__ = _applying(operator.neg)


def is_metric(frame: FrameType, name: str) -> bool:
    """Whether the frame is calling `name`, "item" or "float", only to report the result."""
    call, flow = running_call(frame), _Flow(frame, allows_arithmetic=name == "item")
    return called_name(call) == name and flow.is_safe(call, NUMBER) and flow.is_returned


class _Flow:
    """Follows a value through the function that one frame is running."""

    def __init__(self, frame: FrameType, allows_arithmetic: bool) -> None:
        while frame.f_code.co_name == "<dictcomp>" and frame.f_back:
            frame = frame.f_back
        self._frame, self._allows_arithmetic = frame, allows_arithmetic
        self._followed: set[tuple[str, Holder]] = set()
        self.is_returned = False

    def is_safe(self, node: Any, holder: Holder) -> bool:
        """Whether every use of this expression is safe."""
        match parent := node.parent:
            case ast.Expr():
                return True
            case ast.Return():
                return self._returns_safely(holder)
            case ast.Assign(targets=targets):
                return all(self._stores_safely(each, holder) for each in targets)
            case ast.AnnAssign(target=target):
                return self._stores_safely(target, holder)
            case ast.AugAssign(target=target, op=op):
                return self._combines(op, holder) and self._stores_safely(target, holder)
            case ast.Attribute(attr="priorities") if holder == UPDATE:
                return True
            case ast.Subscript(ctx=ast.Store()) if holder == DICT:
                statement = node.parent.parent
                is_read = isinstance(statement, ast.AugAssign)
                return not is_read or self._combines(statement.op, NUMBER)
            case ast.Attribute(attr="update") if holder == DICT:
                return called_name(node.parent.parent) == "update"
        is_keyword = isinstance(parent, ast.keyword)
        keyword, outer = (parent.arg, parent.parent) if is_keyword else (None, parent)
        is_entry = holder == (NUMBER if keyword else DICT)
        if called_name(outer) == "update" and isinstance(outer.func, ast.Attribute):
            return is_entry and self._is_kept_safely(outer.func.value, DICT)
        if called_name(outer) == "dict":
            return is_entry and self.is_safe(outer, DICT)
        if called_name(outer) in ("Update", "_replace"):
            is_metrics = holder == DICT and (keyword == "metrics" or outer.args[:1] == [node])
            return (is_metrics or (holder == UPDATE and node is outer.func)) and self.is_safe(
                outer, UPDATE
            )
        outer_holder = self._holder_around(node, holder)
        return outer_holder is not None and self.is_safe(parent, outer_holder)

    def _holder_around(self, node: Any, holder: Holder) -> Holder | None:
        match node.parent:
            case ast.BinOp(op=op) | ast.UnaryOp(op=op) if self._combines(op, holder):
                return holder
            case ast.IfExp(test=test) if node is not test:
                return holder
            case ast.Tuple(elts=items) if not any(isinstance(x, ast.Starred) for x in items):
                return (items.index(node), holder) if isinstance(holder, str) else None
            case ast.Dict(keys=keys, values=values) if node in values:
                return DICT if holder == (NUMBER if keys[values.index(node)] else DICT) else None
            case ast.DictComp(value=value) if node is value and holder == NUMBER:
                return DICT
            case ast.Attribute(attr=attribute) if holder == UPDATE:
                return {"metrics": DICT, "_replace": UPDATE}.get(attribute)
        return None

    def _combines(self, operation: ast.AST, holder: Holder) -> bool:
        if holder == NUMBER:
            return self._allows_arithmetic and isinstance(operation, _ARITHMETIC)
        return holder == DICT and isinstance(operation, ast.BitOr)

    def _stores_safely(self, target: Any, holder: Holder) -> bool:
        match target:
            case ast.Name():
                return self._is_kept_safely(target, holder)
            case ast.Subscript(value=container) if holder == NUMBER:
                return self._is_kept_safely(container, DICT)
            case ast.Tuple(elts=items) if isinstance(holder, tuple):
                is_plain = not any(isinstance(each, ast.Starred) for each in items)
                return is_plain and self._stores_safely(items[holder[0]], holder[1])
        return False

    def _is_kept_safely(self, place: Any, holder: Holder) -> bool:
        """Whether `place` is the function's own, and is only used safely."""
        if isinstance(place, ast.Attribute) and place.attr == "metrics" and holder == DICT:
            return self._is_kept_safely(place.value, UPDATE)
        code = self._frame.f_code
        if not isinstance(place, ast.Name) or place.id not in code.co_varnames:
            return False
        if (place.id, holder) in self._followed:
            return True
        self._followed.add((place.id, holder))
        function = next(each for each in ancestors(place) if isinstance(each, ast.FunctionDef))
        nodes: list[Any] = [*ast.walk(function)]
        if any(isinstance(each, ast.arg) and each.arg == place.id for each in nodes):
            return False
        return all(
            self.is_safe(each, holder)
            if isinstance(each.ctx, ast.Load)
            else self._is_own(each, holder)
            for each in nodes
            if isinstance(each, ast.Name) and each.id == place.id
        )

    def _is_own(self, target: Any, holder: Holder) -> bool:
        """Whether an assignment gives a variable nothing that other code can read as well."""
        statement = next(each for each in ancestors(target) if isinstance(each, ast.stmt))
        if isinstance(statement, ast.AugAssign):
            return self._combines(statement.op, holder)
        if holder == NUMBER:
            return True
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            return False
        if isinstance(target.parent, ast.Tuple) and not isinstance(statement.value, ast.Call):
            return False
        is_new = isinstance(statement.value, ast.Dict | ast.DictComp | ast.BinOp | ast.Call)
        is_alone = len(getattr(statement, "targets", [target])) == 1
        return is_alone and (is_new or self._is_kept_safely(statement.value, holder))

    def _returns_safely(self, holder: Holder) -> bool:
        self.is_returned = True
        if not (caller := self._frame.f_back):
            return False
        if caller.f_code.co_name == "run_update" and owner_of_frame(caller) == "hucc":
            return bool(holder == UPDATE)
        call = running_call(caller)
        if not call or (holder == NUMBER and called_name(call) != self._frame.f_code.co_name):
            return False  # such as `max`, which may have called this function as its key
        flow = _Flow(caller, self._allows_arithmetic)
        return flow.is_safe(call, holder) and flow.is_returned
