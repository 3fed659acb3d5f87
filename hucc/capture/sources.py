"""Tells hucc's and torch's source files from those of users."""

import functools
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Literal

import numpy as np
import torch

from hucc.capture.trace import Origin
from hucc_launch import interface

_HUCC = f"{Path(__file__).parents[1]}/"
_LAUNCHER = f"{Path(interface.__file__).parent}/"  # its signal handlers may run during an update
# Code that only passes an update's work on. An origin is never a line of it.
_HUCC_PLUMBING = (f"{_HUCC}capture/", f"{_HUCC}models/optimizers.py", f"{_HUCC}core/")
_PURE_MODULES = (
    "abc collections/ contextlib copy dataclasses enum functools numbers typing _weakref"
)
_LIBRARIES = (
    *(f"{Path(str(package.__file__)).parent}/" for package in (torch, np)),
    *(f"{sysconfig.get_path('stdlib')}/{name}" for name in _PURE_MODULES.split()),
    str(getattr(sys.modules.get("typing_extensions"), "__file__", None)),  # torch has imported it
    "<frozen abc>",
    "<frozen _collections_abc>",
    "<frozen importlib",
)


@functools.cache
def owner_of(file: str) -> Literal["hucc", "library", "user"]:
    """`library` means torch, NumPy, and the parts of Python's library without side effects."""
    return (
        "hucc"
        if file.startswith((_HUCC, _LAUNCHER))
        else "library"
        if file.startswith(_LIBRARIES)
        else "user"
    )


def current_origin(frame: FrameType | None = None) -> Origin:
    """Returns the innermost running line that is the user's or an agent's own."""
    frame = frame or sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


@functools.cache
def _is_plumbing(file: str) -> bool:
    return owner_of(file) == "library" or file.startswith(_HUCC_PLUMBING)
