"""Every use of OmegaConf's private API in the launcher. It has no hooks around interpolation."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from omegaconf import Container, Node, base


class ResolverCall(NamedTuple):
    """One call of a resolver, as in `${name:arguments}`."""

    name: str
    arguments: tuple[Any, ...]
    node: Node
    invoke: Callable[[], Any]

    @property
    def key(self) -> str:
        """The config key whose text has the call."""
        return self.node._get_full_key(None)

    @property
    def is_built_in(self) -> bool:
        """Whether the resolver is OmegaConf's or Hydra's."""
        return self.name.startswith("oc.") or self.name in ("hydra", "python_version", "now")


CallHook = Callable[[ResolverCall], Any]
# It gets a function that follows a `${key}`, and returns that function's result.
ReferenceHook = Callable[[Callable[[], Node]], Node]

_on_call: ContextVar[CallHook | None] = ContextVar("on_call", default=None)
_on_reference: ContextVar[ReferenceHook | None] = ContextVar("on_reference", default=None)
_on_any_call: CallHook | None = None


@contextlib.contextmanager
def intercepting(on_reference: ReferenceHook, on_call: CallHook) -> Iterator[None]:
    """Passes this thread's references and resolver calls through the hooks."""
    _install()
    reference, call = _on_reference.set(on_reference), _on_call.set(on_call)
    try:
        yield
    finally:
        _on_reference.reset(reference)
        _on_call.reset(call)


def intercept_every_call(hook: CallHook) -> None:
    """Passes the resolver calls of all threads through the hook, from now on."""
    global _on_any_call
    _install()
    _on_any_call = hook


def pickled_content(node: Any) -> Any:
    """Like `to_container`, for a config that was unpickled without OmegaConf's classes."""
    content = getattr(node, "_content", getattr(node, "_val", None))
    if isinstance(content, dict):
        return {key: pickled_content(inner) for key, inner in content.items()}
    return [pickled_content(inner) for inner in content] if isinstance(content, list) else content


@functools.cache
def _install() -> None:
    container: Any = Container
    call_resolver = container._evaluate_custom_resolver
    follow = container._resolve_node_interpolation

    def on_call(self: Any, **named: Any) -> Any:
        invoke = functools.partial(call_resolver, self, **named)
        call = ResolverCall(named["inter_type"], named["inter_args"], named["node"], invoke)
        hook = _on_call.get() or _on_any_call
        return hook(call) if hook else invoke()

    def on_reference(self: Any, **named: Any) -> Any:
        hook = _on_reference.get()
        return hook(functools.partial(follow, self, **named)) if hook else follow(self, **named)

    container._evaluate_custom_resolver = on_call
    container._resolve_node_interpolation = on_reference
    # Parsing takes most of the time, and OmegaConf repeats it on every access.
    vars(base)["parse"] = functools.lru_cache(maxsize=1024)(vars(base)["parse"])
