"""Tells hucc's and torch's own code from a user's, so that a compiled form never skips an edit."""

import functools
import sys
from typing import Any


def has_original_methods(instance: object, *paths: str) -> bool:
    """Whether each method, such as "act" or "head.mask", is as hucc or torch defines it.

    It is not if a subclass overrides it, or if it was assigned on the instance or on the class.
    """
    for path in paths:
        part, _, name = path.rpartition(".")
        owner = getattr(instance, part) if part else instance
        kind: Any = type(owner)
        if name in getattr(owner, "__dict__", ()):
            return False
        if not _is_original(kind, name, getattr(kind, name, None)):
            return False
    return True


@functools.cache
def _is_original(kind: Any, name: str, method: Any) -> bool:
    definer = next((each for each in kind.__mro__ if name in vars(each)), object)
    # functools.wraps copies a function's names, but not its globals.
    return (
        definer.__module__.startswith(("hucc.", "torch."))
        and getattr(method, "__globals__", None) is vars(sys.modules[definer.__module__])
        and name == method.__name__
    )
