"""Watches the Python calls that a function makes, for effects that a record would not repeat."""

import contextlib
import gc
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from hucc.capture.python_state import PythonState
from hucc.capture.sources import current_origin, owner_of

# These give a tensor's values to Python without an operation.
_TENSOR_READS = {"numpy", "tolist", "data_ptr", "untyped_storage"}
_PURE_PACKAGES = {"builtins", "torch", "numpy", "math", "cmath", "itertools", "collections"}
_PURE_PACKAGES |= {"_operator", "_functools", "_abc", "_collections", "_bisect", "_heapq"}
_IMPURE_BUILTINS = {"print", "open", "input", "breakpoint", "exec", "eval"}


class CallWatcher:
    """Adds to `state` the variables that users' code can reach, as that code starts to run.

    Args:
        state: The snapshot to extend.
        refuse: Is called with the reason if the function does something that cannot be recorded.

    Attributes:
        user_code: The code of the users' functions that have run.
    """

    def __init__(self, state: PythonState, refuse: Callable[[str], None]) -> None:
        self._state, self._refuse = state, refuse
        self._importing: types.FrameType | None = None
        self.user_code: set[types.CodeType] = set()
        self._inner: set[types.CodeType] = set()  # of functions that the known code defines

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        collects = gc.isenabled()
        gc.disable()  # or the finalizers of unrelated objects would look like the function's calls
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            if collects:
                gc.enable()

    def _on_event(self, frame: types.FrameType, event: str, called: Any) -> None:
        if self._importing:
            self._importing = (
                None if event == "return" and frame is self._importing else self._importing
            )
        elif event == "call" and frame.f_code.co_filename.startswith("<frozen importlib"):
            self._importing = frame  # an import happens once, so what it does needs no repeating
        elif event == "call":
            if frame.f_code not in self.user_code and owner_of(frame.f_code.co_filename) == "user":
                self._add_code(frame)
        elif event == "c_call" and (owner := owner_of(frame.f_code.co_filename)) != "hucc":
            receiver = getattr(called, "__self__", None)
            if isinstance(receiver, torch.Tensor):
                if called.__name__ in _TENSOR_READS:
                    self._refuse(f"{current_origin(frame)} reads a tensor with {called.__name__}()")
            elif isinstance(receiver, torch.Generator) or (
                owner == "user" and not _is_pure(called)
            ):
                self._refuse(f"{current_origin(frame)} calls {called.__qualname__}")

    def _add_code(self, frame: types.FrameType) -> None:
        code = frame.f_code
        self.user_code.add(code)
        self._inner.update(each for each in code.co_consts if isinstance(each, types.CodeType))
        # NumPy's generators are compiled, and calling them causes no event.
        if _names_numpys_random(frame):
            self._refuse(f"{current_origin(frame)} draws NumPy's random numbers")
        self._state.add_names(frame.f_globals, code.co_names)
        if code.co_freevars and code not in self._state.functions | self._inner:
            # A frame does not lead to its function, which holds the variables that it closes over.
            functions = [f for f in gc.get_referrers(code) if isinstance(f, types.FunctionType)]
            for function in functions:
                self._state.add(function, function.__qualname__)
            if not functions:  # gc.freeze hides it
                self._refuse(f"the variables of {code.co_qualname} cannot be watched")


def _names_numpys_random(frame: types.FrameType) -> bool:
    names = frame.f_code.co_names
    values = [*map(frame.f_globals.get, names), *map(sys.modules.get, names)]
    return any(each is np.random or (each is np and "random" in names) for each in values)


def _is_pure(function: Any) -> bool:
    """Whether a built-in function changes at most objects whose changes a snapshot shows."""
    receiver = getattr(function, "__self__", None)
    if receiver is None or isinstance(receiver, types.ModuleType):
        module = function.__module__ or ""
        if module == "builtins" and function.__name__ in _IMPURE_BUILTINS:
            return False
    else:
        kind = receiver if isinstance(receiver, type) else type(receiver)
        module = next(
            (k for k in kind.__mro__[::-1] if function.__name__ in vars(k)), kind
        ).__module__
    return module.partition(".")[0] in _PURE_PACKAGES
