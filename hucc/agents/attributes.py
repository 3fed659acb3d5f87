"""Lists what a learner holds in its attributes, in containers and in objects of its own."""

import io
import random
from collections import deque
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from enum import Enum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hucc.capture.sources import file_of, is_installed, owner_of

Path = tuple[str, ...]

_PLAIN = (type(None), bool, int, float, str, bytes)
COLLECTIONS = (list, tuple, set, frozenset, deque)
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


class Attribute(NamedTuple):
    """A value, and where it is held: `container[key]`."""

    value: Any
    container: Any
    key: Any


class _Slots(MutableMapping[str, Any]):
    """The variables of an object whose class has `__slots__`."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __iter__(self) -> Iterator[str]:
        yield from getattr(self._owner, "__dict__", ())
        for cls in type(self._owner).__mro__:
            for name, member in vars(cls).items():
                if isinstance(member, MemberDescriptorType) and hasattr(self._owner, name):
                    yield name

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._owner, name, value)  # a dataclass may be frozen

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self._owner, name)


class Attributes:
    """The data, generators and objects with a `state_dict` that can be reached from a root.

    Data is numbers, text, arrays and tensors, and containers that hold nothing else.

    Args:
        root: An object or a dict.
        skipped: Objects to leave out.

    Attributes:
        found: Each of them, by its path from the root.
        containers: The dicts, lists and objects' variables that lead to them, by their paths.
        iterators: The paths of the iterators on the way, whose positions cannot be read.
    """

    def __init__(self, root: Any, skipped: Iterable[object] = ()) -> None:
        self.found: dict[Path, Attribute] = {}
        self.containers: dict[Path, Any] = {}
        self.iterators: list[Path] = []
        self._skipped = {id(each) for each in skipped}
        self._followed = {id(root)}
        self._own_package = type(root).__module__.partition(".")[0]
        self._follow(root if isinstance(root, dict) else vars(root), ())

    def of_type(self, kind: type) -> dict[str, Any]:
        """Returns the values of a type, by their dotted paths."""
        values = {".".join(path): each.value for path, each in self.found.items()}
        return {name: value for name, value in values.items() if isinstance(value, kind)}

    def _follow(self, container: Any, path: Path) -> None:
        self.containers[path] = container
        items = container.items() if isinstance(container, MutableMapping) else enumerate(container)
        for index, (key, value) in enumerate(list(items)):
            own_path = (*path, key if isinstance(key, str) else f"[{index}]")
            if id(value) in self._skipped:
                continue
            if is_data(value, self._skipped) or has_state(value):
                self.found[own_path] = Attribute(value, container, key)
            elif id(value) not in self._followed:
                self._followed.add(id(value))
                if isinstance(value, dict | list | tuple | deque):
                    self._follow(value, own_path)
                elif self._is_helper(value):
                    has_slots = hasattr(type(value), "__slots__")
                    self._follow(_Slots(value) if has_slots else vars(value), own_path)
                elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                    self.iterators.append(own_path)

    def _is_helper(self, value: Any) -> bool:
        """Whether this is an object of the user's own class, or a package's that holds arrays.

        Other objects, such as loggers and connections, are no part of what has been learnt.
        """
        cls, variables = type(value), getattr(value, "__dict__", None)
        package, file = cls.__module__.partition(".")[0], file_of(cls)
        if package in ("hucc", "torch", "builtins"):
            return False
        is_own = package == self._own_package or (
            owner_of(file) == "user" and not is_installed(file)
        )
        if not isinstance(variables, dict):
            return is_own and variables is None and hasattr(cls, "__slots__")
        arrays = Tensor | np.ndarray | np.generic | nn.Module
        holds_arrays = any(isinstance(each, arrays) for each in variables.values())
        return is_own or holds_arrays or cls is SimpleNamespace


def is_data(value: Any, skipped_ids: Collection[int] = (), depth: int = 0) -> bool:
    if isinstance(value, Tensor):
        return value.layout is torch.strided and id(value) not in skipped_ids
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if type(value) in _PLAIN or isinstance(value, Enum):
        return True
    if depth > 20:  # it holds itself
        return False
    if isinstance(value, dict):
        has_plain_keys = not any(isinstance(key, Tensor) for key in value)
        return has_plain_keys and is_data(list(value.items()), skipped_ids, depth + 1)
    return isinstance(value, COLLECTIONS) and all(
        is_data(each, skipped_ids, depth + 1) for each in value
    )


def has_state(value: Any) -> bool:
    return type(value) in GENERATORS or all(
        callable(getattr(type(value), method, None)) for method in ("state_dict", "load_state_dict")
    )


def state_of(value: Any) -> Any:
    """Returns the state of something that `has_state`."""
    match value:
        case torch.Generator():
            return value.get_state()
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState():
            return value.get_state(legacy=False)
        case random.Random():
            return value.getstate()
    return value.state_dict()


def set_state(value: Any, state: Any) -> None:
    match value:
        case torch.Generator() | np.random.RandomState():
            value.set_state(state)
        case np.random.Generator():
            value.bit_generator.state = state
        case random.Random():
            value.setstate(state)
        case _:
            value.load_state_dict(state)
