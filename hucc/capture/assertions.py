"""Recognises a read of a tensor that only decides whether an error is raised.

That is a read in `assert ...` or in `if ...: raise ...`, where any other truth value would raise.
A program repeats the test, and raises the same kind of error.
"""

import ast
import builtins
import dis
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import torch

from hucc.capture.lowerings.registry import lowers
from hucc.capture.sources import current_origin, owner_of_frame
from hucc.capture.syntax import ancestors, called_name, running_call, running_statement
from hucc.capture.values import Value

_BRANCHES = ast.BoolOp, ast.IfExp, ast.Not, ast.NamedExpr, ast.ListComp, ast.SetComp, ast.DictComp


class Failure(NamedTuple):
    """The error of a failed assertion. It is the first argument of a step "call"."""

    kind: type[BaseException]
    message: str

    def bind(self, _: Sequence[torch.Tensor]) -> Callable[[], NoReturn]:
        def fail() -> NoReturn:
            raise self.kind(self.message)

        return fail


@lowers("assert")
def _check(condition: Value, kind: type[BaseException], message: str) -> None:
    unless = condition.to(torch.bool).reshape()
    condition.builder.add("call", Failure(kind, message), [], unless, writes=[])


class Assertion(NamedTuple):
    """The statement that a frame is running.

    Attributes:
        conditions: Its expressions, each with the truth value that it must have.
        call: The call that the frame is making, or None if it is testing one of those values.
    """

    conditions: dict[ast.expr, bool]
    call: Any
    failure: Failure

    @property
    def tests_truth(self) -> bool:
        """Whether the running instruction takes the truth value of what it reads."""
        if self.call is None:
            return True
        every = {True: "all", False: "any", None: None}[self.conditions.get(self.call)]
        return self.call in self.conditions and called_name(self.call) in ("bool", every)


def running_assertion(frame: FrameType) -> Assertion | None:
    match statement := running_statement(frame):
        case ast.Assert(test=test, msg=text):
            kind, passes = AssertionError, True
        case ast.If(test=test, body=[ast.Raise(exc=error)], orelse=[]):
            name = called_name(error) or getattr(error, "id", "")
            kind, passes = frame.f_globals.get(name) or getattr(builtins, name, None), False  # type: ignore[assignment]
            text = next(iter(getattr(error, "args", ())), None)
        case _:
            return None
    conditions = dict(_conditions(test, passes, frame))
    if any(_branches(*each) for each in conditions.items()) or _may_be_caught(frame):
        return None
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    is_test = "JUMP" in instruction or instruction in ("TO_BOOL", "UNARY_NOT")
    call = None if is_test else running_call(frame)
    is_filter = is_test and frame.f_code.co_name == "<genexpr>"  # as in `for x in xs if x > 0`
    if is_filter or not (is_test or call):
        return None
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        kind = RuntimeError  # type: ignore[assignment]
    message = (
        text.value if isinstance(text, ast.Constant) else " ".join(ast.unparse(statement).split())
    )
    return Assertion(conditions, call, Failure(kind, f"{message!s}, at {current_origin(frame)}"))


def failure_in_torch(value: object) -> Failure | None:
    """Returns the error for another value of the running read, if that is a test of torch's own."""
    frames = (each for each, _ in traceback.walk_stack(sys._getframe()))
    frame, *callers = (each for each in frames if not _module(each).startswith("hucc.capture."))
    if type(value) is not bool or not _module(frame).startswith("torch.") or _may_be_caught(frame):
        return None
    if _module(frame) == "torch.optim.swa_utils":  # it tests whether this is its first update
        message = f"The AveragedModel at {current_origin()} was reset. Set learner.graph=false."
        return Failure(RuntimeError, message)
    if _module(frame) == "torch.distributions.constraints":
        caller = next(each for each in callers if _module(each) != _module(frame))
        if value and _module(caller) == "torch.distributions.distribution":
            message = f"a distribution at {current_origin()} got a matrix that it does not allow"
            return Failure(ValueError, message)
    assertion = running_assertion(frame)
    return assertion.failure if assertion and not assertion.call else None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _conditions(test: ast.expr, must_be: bool, frame: FrameType) -> Iterator[tuple[ast.expr, bool]]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _conditions(test.operand, not must_be, frame)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == must_be:
        for each in test.values:
            yield from _conditions(each, must_be, frame)
    elif isinstance(test, ast.BoolOp) and all(_is_setting(x, frame) for x in test.values[:-1]):
        yield from _conditions(test.values[-1], must_be, frame)
    else:
        yield test, must_be


def _is_setting(test: ast.expr, frame: FrameType) -> bool:
    """Whether an expression is like `x is None`, or is a variable that holds a bool."""
    match test:
        case ast.Compare(
            left=ast.Name() | ast.Attribute(),
            ops=[ast.Is() | ast.IsNot()],
            comparators=[ast.Constant()],
        ):
            return True
        case ast.Name(id=name):
            return isinstance(frame.f_locals.get(name), bool)
    return False


def _branches(condition: ast.expr, must_be: bool) -> bool:
    """Whether it takes truth values that need not decide the whole statement."""
    return any(
        isinstance(each, _BRANCHES)
        or called_name(each) == "filter"
        or (
            isinstance(each, ast.Compare)
            and len(each.ops) > 1
            and not (must_be and each is condition)
        )
        for each in ast.walk(condition)
    )


def _may_be_caught(frame: FrameType | None) -> bool:
    """Whether a user's `try` lies between the frame and the recorder."""
    while frame and _module(frame) != "hucc.capture.recorder":
        if owner_of_frame(frame) == "user":
            for each in ancestors(running_statement(frame)):
                managers = (called_name(item.context_expr) for item in getattr(each, "items", ()))
                if getattr(each, "handlers", None) or "suppress" in managers:
                    return True
        frame = frame.f_back
    return False
