"""The table of lowerings."""

from collections.abc import Callable
from typing import Any, TypeVar

from hucc.capture.trace import NotCapturableError

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

# By the name of a torch operation, or by "name.overload". A lowering takes that operation's
# arguments, with a Value for each tensor, and returns its results. It also serves the operation's
# in-place form and its `_foreach_` forms.
LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def require(condition: object, feature: str) -> None:
    """Refuses a `feature` of an operation, such as "class weights", unless `condition` holds."""
    if not condition:
        raise NotCapturableError(feature)
