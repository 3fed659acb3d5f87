"""Resolves a config key by key, and refuses interpolations that never end or grow too large."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from omegaconf import Container, DictConfig, Node, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.omegaconf_private import CallHook, ResolverCall, content_of, intercepting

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


def resolve_at(config: DictConfig, path: KeyPath, on_call: CallHook | None = None) -> Any:
    """Returns one key's resolved value, with lists and dicts in place of OmegaConf's containers."""
    meter = _Meter(on_call)
    try:
        with intercepting(meter.reference, meter.call):
            if OmegaConf.is_missing(node := get_at(config, path[:-1]), path[-1]):
                return "???"
            value = node[path[-1]]
            is_container = isinstance(value, Container)
            return OmegaConf.to_container(value, resolve=True) if is_container else value
    except _Refusal as refusal:
        raise LaunchError(f"{dotted(path)}: {refusal}.") from None
    except (OmegaConfBaseException, RecursionError) as error:
        why = str(error).partition("\n")[0]
        signs = "Recursive interpolation", "Interpolation to parent node", "maximum recursion depth"
        if any(sign in why for sign in signs):
            raise LaunchError(f"{dotted(path)}: {_CYCLE}.") from None
        raise UnresolvedError(f"{dotted(path)}: {why}") from None


def resolve_all(
    config: DictConfig, resolve: Callable[[DictConfig, KeyPath, Any], Any]
) -> dict[str, Any]:
    """Returns the resolved values, without Hydra's own. Every key must have one.

    `resolve` gets the config, and the path and text of a key that has an interpolation.
    """
    values: Any = OmegaConf.to_container(config)
    values.pop("hydra", None)
    found = list(leaves(values))
    for path, value in found:
        if value == "???" or (isinstance(value, list) and "???" in value):
            raise LaunchError(f"{dotted(path)}: is required. Set it, as in {dotted(path)}=VALUE.")
    for path, value in found:
        if "${" in repr(value):
            set_at(values, path, resolve(config, path, value))
    return dict(values)


class _Meter:
    def __init__(self, on_call: CallHook | None) -> None:
        self._on_call, self._cost, self._depth = on_call, 0.0, 0

    def reference(self, follow: Callable[[], Node]) -> Node:
        node: Node = self._measured(follow)
        return node

    def call(self, call: ResolverCall) -> Any:
        hook = self._on_call
        return self._measured(functools.partial(hook, call) if hook else call.invoke)

    def _measured(self, step: Callable[[], Any]) -> Any:
        self._depth += 1
        try:
            if self._depth > _MAX_DEPTH:
                raise _Refusal(_CYCLE)
            result = step()
        finally:
            self._depth -= 1
        self._cost += 1 + (_size(result) if isinstance(result, Node | str) else 0)
        if self._cost > _MAX_COST:
            raise _Refusal(_TOO_LARGE)
        return result


def _size(value: Any) -> float:
    content = content_of(value) if isinstance(value, Node) else value
    if isinstance(content, dict | list):
        items = content.values() if isinstance(content, dict) else content
        return sum(0.1 + _size(item) for item in items)
    return len(content) / 1000 if isinstance(content, str) else 0
