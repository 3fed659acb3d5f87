"""Checks that all the code that a function runs is hucc's, torch's, or declared `capturable`.

A class declares the code that is written in it, and the plain functions that this code calls. It
does not declare its base classes or its subclasses, nor another class's modules.
"""

import contextlib
import cProfile
import gc
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from hucc.capture.sources import (
    STANDARD_LIBRARY,
    current_origin,
    owner_of,
    owner_of_frame,
    users_classes,
)

# These give a tensor's values to Python without an operation.
_TENSOR_READS = {"numpy", "tolist", "data_ptr", "untyped_storage"}
# What these go on to call is no part of the function's work.
_ASIDES = ("<frozen importlib", f"{STANDARD_LIBRARY}logging/", f"{STANDARD_LIBRARY}warnings.py")
_CALLS_MODULES = inspect.getfile(torch.nn.Module)
_CALLS_BACKWARD = inspect.getfile(torch.autograd.Function)
_trusted_files: set[str] = set()  # those seen so far whose code is all hucc's or a library's


def is_declared(cls: type) -> bool:
    return vars(cls).get("capturable") is True


class CallWatcher:
    """Watches the Python calls of a function that is being recorded.

    Args:
        parts: The objects whose methods the function may run, such as a learner and its modules.
        refuse: Is called with the reason if the function may not be replaced by its record.
        declares_all: Whether all code counts as declared.

    Attributes:
        user_code: The users' code that has run, each with its global variables.
    """

    def __init__(
        self, parts: Iterable[object], refuse: Callable[[str], None], declares_all: bool = False
    ) -> None:
        self._refuse, self._declares_all = refuse, declares_all
        self.user_code: dict[CodeType, dict[str, Any]] = {}
        self._class_of: dict[CodeType, type] = {}
        self._declared: set[CodeType] = set()
        self._aside: FrameType | None = None
        for part in {type(each): each for each in parts}.values():
            self._add_classes(part)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        collects, profiler = gc.isenabled(), sys.getprofile()
        gc.disable()  # or the finalizers of unrelated objects would look like the function's calls
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            if isinstance(profiler, cProfile.Profile):
                profiler.enable()
            if collects:
                gc.enable()

    def _add_classes(self, part: object) -> None:
        for cls in users_classes(part):
            codes = [code for member in vars(cls).values() for code in _code_in(member)]
            self._class_of |= dict.fromkeys(codes, cls)
            if is_declared(cls):
                self._declared.update(codes)

    def _on_event(self, frame: FrameType, event: str, called: Any) -> None:
        """It runs thousands of times in an update, so the usual cases return at once."""
        if self._aside:
            if frame is self._aside and event == "return":
                self._aside = None
        elif event == "call":
            if frame.f_code.co_filename not in _trusted_files:
                self._on_call(frame)
        elif event == "c_call":
            receiver = getattr(called, "__self__", None)
            is_read = called.__name__ in _TENSOR_READS and isinstance(receiver, torch.Tensor)
            if is_read and owner_of_frame(frame) != "hucc":
                self._refuse(f"{current_origin(frame)} reads a tensor with {called.__name__}()")
            elif type(receiver) is torch.Generator:
                self._refuse(
                    f"{current_origin(frame)} calls {called.__qualname__}. Seed a generator "
                    "outside the update, and give torch's `checkpoint` preserve_rng_state=False if "
                    "its function draws nothing"
                )

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_filename.startswith(_ASIDES):
            self._aside = frame
        elif owner_of(code.co_filename) != "user":
            _trusted_files.add(code.co_filename)
        elif owner_of_frame(frame) == "user" and code not in self.user_code:
            self.user_code[code] = frame.f_globals
            if not self._declares_all:
                self._require_declared(frame)

    def _require_declared(self, frame: FrameType) -> None:
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if isinstance(first, torch.nn.Module):
            self._add_classes(first)
        if code in self._declared:
            return
        if cls := self._class_of.get(code):
            self._refuse(
                f"{cls.__name__} is not declared capturable. If its code depends only on its "
                "inputs and on tensors that change in place, add the line `capturable = True` to "
                f"the class {cls.__name__}"
            )
        elif _is_called_by_user(frame):
            self._declared.update(_nested_code(code))
        else:
            self._refuse(
                f"{code.co_name} at {current_origin(frame)} is in no class that is declared "
                "capturable. Move it into a class with the line `capturable = True`"
            )


def _is_called_by_user(frame: FrameType) -> bool:
    """Whether a user's code has called this function, itself or through a library."""
    caller = frame.f_back
    if caller and caller.f_code.co_filename == _CALLS_BACKWARD:
        return True  # it is a pass of a torch.autograd.Function, which a user's code has applied
    while caller and owner_of_frame(caller) == "library":
        if caller.f_code.co_filename == _CALLS_MODULES:
            return False  # it is a hook, or has replaced a module's `forward`
        caller = caller.f_back
    return caller is not None and owner_of_frame(caller) == "user"


def _code_in(member: Any) -> list[CodeType]:
    """Returns the code of a method or a property, and that of its decorators."""
    inner = (getattr(member, name, None) for name in ("__wrapped__", "fget", "fset", "func"))
    codes = [code for each in inner if callable(each) for code in _code_in(each)]
    return [*codes, *_nested_code(member.__code__)] if inspect.isfunction(member) else codes


def _nested_code(code: CodeType) -> list[CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [code, *(nested for each in inner for nested in _nested_code(each))]
