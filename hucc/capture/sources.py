"""Tells hucc's and torch's code from that of users."""

import functools
import inspect
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any, Literal

import gymnasium
import numpy as np
import pydantic
import torch

import hucc_launch
from hucc.capture.trace import Origin

Owner = Literal["hucc", "library", "user"]

_HUCC = f"{Path(__file__).parents[1]}/"
_LAUNCHER = f"{Path(hucc_launch.__file__).parent}/"  # its signal handlers may run during an update
# Code that only passes an update's work on. An origin is never a line of it.
_HUCC_PLUMBING = (f"{_HUCC}capture/", f"{_HUCC}models/optimizers.py", f"{_HUCC}core/")
_LIBRARIES = (
    *(f"{Path(str(package.__file__)).parent}/" for package in (torch, np, pydantic, gymnasium)),
    str(getattr(sys.modules.get("typing_extensions"), "__file__", None)),  # torch has imported it
)
STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"


@functools.cache
def owner_of(file: str) -> Owner:
    """`library` means Python's own library, torch, NumPy, pydantic and Gymnasium."""
    if file.startswith((_HUCC, _LAUNCHER)):
        return "hucc"
    is_standard = file.startswith((STANDARD_LIBRARY, "<frozen ")) and not is_installed(file)
    return "library" if is_standard or file.startswith(_LIBRARIES) else "user"


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def owner_of_frame(frame: FrameType) -> Owner:
    file = frame.f_code.co_filename
    if file != "<string>":
        return owner_of(file)
    # Python generates the methods of named tuples and of dataclasses.
    if frame.f_globals.get("__name__", "").startswith("namedtuple_"):
        return "library"
    return owner_of(frame.f_globals.get("__file__", file))


def file_of(cls: type) -> str:
    """Returns a class's source file, or a name in angle brackets if it has none."""
    if cls.__module__ in sys.builtin_module_names:
        return "<frozen builtins>"
    if cls.__module__ == "hucc._native":
        return _HUCC
    module = sys.modules.get(cls.__module__)
    # A class that was made by calling `type` may name any module, such as abc.
    is_defined_there = hasattr(module, cls.__qualname__.partition(".")[0])
    return (is_defined_there and getattr(module, "__file__", None)) or "<unknown>"


def users_classes(value: object) -> list[type]:
    """Returns those of an object's classes that are neither hucc's nor a library's."""
    return [cls for cls in type(value).__mro__ if owner_of(file_of(cls)) == "user"]


def is_huccs(function: object) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and owner_of(code.co_filename) == "hucc"


def is_users(value: Any) -> bool:
    """Whether a function is a user's, or an object has a user's class or holds such a function."""
    if isinstance(value, functools.partial):
        return is_users(value.func)
    if code := getattr(inspect.unwrap(value), "__code__", None):
        return owner_of(code.co_filename) == "user"
    functions = (
        each
        for each in getattr(value, "__dict__", {}).values()
        if inspect.isroutine(each) or isinstance(each, functools.partial)
    )
    return bool(users_classes(value)) or any(map(is_users, functions))


def current_origin(frame: FrameType | None = None) -> Origin:
    """Returns the innermost running line that is the user's or an agent's own."""
    frame = frame or sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


@functools.cache
def _is_plumbing(file: str) -> bool:
    return owner_of(file) == "library" or file.startswith(_HUCC_PLUMBING)
