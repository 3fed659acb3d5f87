"""Resolves a config key by key, and refuses interpolations that never end or grow too large."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from omegaconf import Container, DictConfig, Node, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.omegaconf_private import CallHook, intercepting

KeyPath = tuple[Any, ...]
# A key's cost counts references, resolver calls, tens of elements and thousands of characters.
_MAX_COST, _MAX_DEPTH = 10_000, 30
_CYCLE = "its interpolations refer to each other in a circle. Give one of them a value"
_TOO_LARGE = "its interpolations expand to too much. Refer to fewer or smaller values"


class UnresolvedError(LaunchError):
    """An interpolation has no value now, but may get one once the app is running."""


class _Refusal(BaseException):
    """Passes through OmegaConf, which would wrap an Exception again at each level."""


def leaves(node: dict[Any, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields each value of nested dicts that is not itself a dict, with its path."""
    for name, value in node.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, name))
        else:
            yield (*path, name), value


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def get_at(tree: Any, path: KeyPath) -> Any:
    return functools.reduce(lambda inner, name: inner[name], path, tree)


def set_at(tree: Any, path: KeyPath, value: Any) -> None:
    get_at(tree, path[:-1])[path[-1]] = value


def resolve_at(config: DictConfig, path: KeyPath, on_call: CallHook) -> Any:
    """Returns one key's resolved value, with lists and dicts in place of OmegaConf's containers."""
    meter = _Meter()
    try:
        with intercepting(meter.measured, lambda call: meter.measured(lambda: on_call(call))):
            return _resolved(get_at(config, path[:-1]), path[-1])
    except _Refusal as refusal:
        raise LaunchError(f"{dotted(path)}: {refusal}.") from None
    except (OmegaConfBaseException, RecursionError) as error:
        why = str(error).partition("\n")[0]
        signs = "Recursive interpolation", "Interpolation to parent node", "maximum recursion depth"
        if any(sign in why for sign in signs):
            raise LaunchError(f"{dotted(path)}: {_CYCLE}.") from None
        raise UnresolvedError(f"{dotted(path)}: {why}") from None


def _resolved(parent: Any, key: Any) -> Any:
    """`to_container` would not do: in OmegaConf 2.4 it repeats values without passing the hooks."""
    if OmegaConf.is_missing(parent, key):
        return "???"
    value = parent[key]
    if isinstance(value, DictConfig):
        return {name: _resolved(value, name) for name in value}
    if isinstance(value, Container):
        return [_resolved(value, index) for index in range(len(value))]  # type: ignore[arg-type]
    return value


class _Meter:
    def __init__(self) -> None:
        self._cost, self._depth = 0.0, 0

    def measured(self, step: Callable[[], Any]) -> Any:
        """Follows a reference or calls a resolver, unless the key has cost too much by then."""
        self._depth += 1
        try:
            if self._depth > _MAX_DEPTH:
                raise _Refusal(_CYCLE)
            result = step()
        finally:
            self._depth -= 1
        if isinstance(result, Container):
            self._cost += _size(OmegaConf.to_container(result))
        elif isinstance(result, Node | str):
            self._cost += _size(str(result))
        self._cost += 1
        if self._cost > _MAX_COST:
            raise _Refusal(_TOO_LARGE)
        return result


def _size(value: Any) -> float:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return sum(0.1 + _size(item) for item in items)
    return len(value) / 1000 if isinstance(value, str) else 0
