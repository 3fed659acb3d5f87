"""The pickles from which a job rebuilds a run's config, with its types and interpolations."""

import dataclasses
import enum
import io
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle

from hucc_launch.common.interpolation import KeyPath
from hucc_launch.common.omegaconf_private import ResolverCall
from hucc_launch.folders.run_folder import RunFolder


@dataclass
class Interpolations:
    """What a run's config.yaml has lost by being resolved."""

    # For each key that holds an interpolation: its text, and its value in config.yaml.
    texts: dict[KeyPath, tuple[Any, Any]] = field(default_factory=dict)
    # The results of resolvers that give another result on each call, by `call_name`.
    drawn: dict[str, Any] = field(default_factory=dict)
    # The environment variables that it read at submission. None means that one was not set.
    variables: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        try:
            return cls(**loads(run.interpolations.read_bytes()))
        except FileNotFoundError:
            return cls()

    def pickled(self) -> bytes | None:
        return dumps(vars(self)) if self.texts else None


def call_name(call: ResolverCall) -> str:
    return f"{call.key} {call.name} {call.arguments!r}"


def dumps(value: Any) -> bytes:
    """Pickles a value, even if its classes or functions cannot be imported by name."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def loads(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, type | types.FunctionType) or value.__module__ == "builtins":
            return None
        found: Any = sys.modules.get(value.__module__)
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        return None if found is value else (_signature(value), cloudpickle.dumps(value))


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, saved: Any) -> Any:
        """Prefers the class that the app has made again, so that `is` and `isinstance` hold."""
        signature, copy = saved
        same = {each for each in _classes(object) if _signature(each, signature[1]) == signature}
        return same.pop() if len(same) == 1 else pickle.loads(copy)


def _signature(value: Any, name: str | None = None) -> tuple[Any, ...]:
    if name not in (None, value.__qualname__):
        return ()
    members = list(value.__members__) if isinstance(value, enum.EnumType) else []
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return value.__module__, value.__qualname__, [*members, *(each.name for each in fields)]


def _classes(base: type) -> Iterator[type]:
    derived: list[type] = type.__subclasses__(base)
    for each in derived:
        yield each
        yield from _classes(each)
