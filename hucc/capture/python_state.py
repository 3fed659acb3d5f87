"""Notices changes to the Python objects that some code can reach.

A record has the Python values of one call built in. It is right for later calls only as long as
none of those values changes.
"""

import abc
import collections
import functools
import gc
import operator
import random
import types
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space

from hucc import _native
from hucc.capture.sources import owner_of
from hucc.core.torch_private import tensor_hook_tables

_MAX_OBJECTS = 100_000
_IMMUTABLE = {
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    type(vars(abc.ABC)["_abc_impl"]),  # a cache of isinstance
    torch.dtype,
    torch.device,
}
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_LIBRARIES = ("builtins", "collections", "typing", "torch", "numpy", "pydantic", "hucc")


class _Holder(NamedTuple):
    """An object that refers to others, and can be made to refer to different ones."""

    value: Any
    path: str
    in_optimizer: bool


class Change(NamedTuple):
    path: str
    in_optimizer: bool


class PythonState:
    """A snapshot of the objects that can be reached from some roots.

    It skips objects whose class sets `is_outside_capture`, such as caches. Of a tensor it notes
    where the values are, but not what they are.

    Attributes:
        hazard: Why the snapshot cannot show every change, or None if it can.
        modules: The torch modules among the objects, by path.
        optimizers: The optimisers among the objects, by path.
        tensors: The tensors among the objects, by path.
        functions: The code of the functions among the objects.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.hazard: str | None = None
        self.modules: dict[str, torch.nn.Module] = {}
        self.optimizers: dict[str, torch.optim.Optimizer] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.functions: set[types.CodeType] = set()
        self._seen: dict[int, Any] = {}
        self._holders: list[_Holder] = []
        self._indices: dict[int, int] = {}  # of each holder, by its id
        self._contents: list[list[Any]] = []
        self._probes: list[tuple[str, Callable[[], Any], Any]] = []
        self._all_holders: list[Any] = []
        self._all_contents: list[Any] = []
        for path, root in roots.items():
            self.add(root, path)

    def add(self, root: Any, path: str) -> None:
        """Adds an object, and all that it refers to, as they are now."""
        pending = [(root, path, False)]
        while pending and len(self._seen) < _MAX_OBJECTS:
            value, path, in_optimizer = pending.pop()
            if id(value) not in self._seen and type(value) not in _IMMUTABLE:
                self._seen[id(value)] = value
                in_optimizer = in_optimizer or isinstance(value, torch.optim.Optimizer)
                parts = self._visit(value, path, in_optimizer)
                pending += [(part, path + step, in_optimizer) for step, part in parts][::-1]
        if pending:
            self.hazard = f"it can reach more than {_MAX_OBJECTS:,} Python objects, through {path}"

    def add_names(self, namespace: dict[str, Any], names: tuple[str, ...]) -> None:
        """Adds a module's variables. Only those with these names are followed further."""
        if id(namespace) not in self._seen:
            self._seen[id(namespace)] = namespace
            self._hold(namespace, namespace.get("__name__", ""), False)
        for name in names:
            value = namespace.get(name)
            if not isinstance(value, types.ModuleType):
                self.add(value, name)
            elif owner_of(getattr(value, "__file__", None) or "<frozen importlib") == "user":
                self.add_names(vars(value), tuple(other for other in names if other != name))

    def is_unchanged(self) -> bool:
        """Takes a few microseconds for each hundred objects."""
        now = gc.get_referents(*self._all_holders)
        if len(now) != len(self._all_contents) or not all(
            map(operator.is_, now, self._all_contents)
        ):
            return not self.changes()
        return all(probe() == saved for _, probe, saved in self._probes)

    def changes(self) -> list[Change]:
        """Returns what differs from the snapshot."""
        found = [Change(path, False) for path, probe, saved in self._probes if probe() != saved]
        for (holder, path, in_optimizer), saved in zip(self._holders, self._contents, strict=True):
            now = gc.get_referents(holder)
            if len(now) != len(saved) or not all(map(_are_same, now, saved)):
                found.append(Change(path + _changed_key(holder, saved), in_optimizer))
        return found

    def accept_changes(self, holders: Sequence[Any]) -> None:
        """Makes a change to these lists or dicts part of the snapshot. Nothing else may differ."""
        for holder in holders:
            self._contents[self._indices[id(holder)]] = gc.get_referents(holder)
        self._all_contents = gc.get_referents(*self._all_holders)

    def _hold(self, value: Any, path: str, in_optimizer: bool) -> None:
        contents = gc.get_referents(value)
        self._indices[id(value)] = len(self._holders)
        self._holders.append(_Holder(value, path, in_optimizer))
        self._contents.append(contents)
        self._all_holders.append(value)
        self._all_contents += contents

    def _probe(self, path: str, probe: Callable[[], Any]) -> None:
        self._probes.append((path, probe, probe()))

    def _visit(self, value: Any, path: str, in_optimizer: bool) -> list[tuple[str, Any]]:
        """Notes one object. Returns those that it refers to, each with the rest of its path."""
        kind = type(value)
        if isinstance(value, dict):
            self._hold(value, path, in_optimizer)
            return [(_step(key), each) for key, each in list(value.items())]
        if isinstance(value, _COLLECTIONS):
            if not isinstance(value, tuple | frozenset):
                self._hold(value, path, in_optimizer)
            return [(f"[{index}]", each) for index, each in enumerate(list(value))]
        if isinstance(value, torch.Tensor):
            self.tensors[path] = value
            self._probe(path, functools.partial(_tensor_facts, value))
            return [("", vars(value))]
        if isinstance(value, np.ndarray | bytearray):
            self._probe(path, lambda: zlib.crc32(np.ascontiguousarray(value).tobytes()))
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self.hazard = f"{path} is a random generator that is not torch's"
        elif isinstance(value, Iterator) or kind.__module__ == _native.__name__:
            self.hazard = f"{path} has a state that cannot be watched"
        elif isinstance(value, type):
            if value.__module__.partition(".")[0] not in _LIBRARIES:
                return [
                    *(("", each) for each in (*gc.get_referents(vars(value)), *value.__bases__))
                ]
        elif isinstance(value, types.FunctionType):
            self.functions.add(value.__code__)
            if owner_of(value.__code__.co_filename) == "user" or value.__closure__:
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                defaults = value.__defaults__, value.__kwdefaults__, vars(value)
                return [
                    *((f": {name}", cell) for name, cell in cells),
                    *(("", d) for d in defaults),
                ]
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            return [("", value.__self__), ("", getattr(value, "__func__", None))]
        elif not (
            isinstance(value, types.ModuleType | Space) or hasattr(kind, "is_outside_capture")
        ):
            return self._visit_instance(value, path, in_optimizer)
        return []

    def _visit_instance(self, value: Any, path: str, in_optimizer: bool) -> list[tuple[str, Any]]:
        if isinstance(value, torch.nn.Module):
            self.modules[path] = value
        elif isinstance(value, torch.optim.Optimizer):
            self.optimizers[path] = value
        # Asking for the dict creates it, which later would look like a change.
        attributes = vars(value) if type(value).__dictoffset__ else None
        self._hold(value, path, in_optimizer)
        return [("", each) for each in (attributes, *gc.get_referents(value))]


def _tensor_facts(tensor: torch.Tensor) -> tuple[Any, ...]:
    is_plain = tensor.layout is torch.strided and type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and tensor.data_ptr(), tensor.requires_grad, any(tensor_hook_tables(tensor))


def _are_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) in _IMMUTABLE and first == second)


def _step(key: Any) -> str:
    if not isinstance(key, str):
        return "[...]"
    return "" if key in ("_modules", "_parameters", "_buffers") else f".{key}"


def _changed_key(holder: Any, saved: list[Any]) -> str:
    """Returns a key of a dict whose value is not what it was."""
    if not isinstance(holder, dict):
        return ""
    # A dict whose keys are all strings refers to its values in order.
    in_order = zip(holder.items(), [*saved, *[object()] * len(holder)], strict=False)
    return next((_step(key) for (key, now), was in in_order if not _are_same(now, was)), "")
