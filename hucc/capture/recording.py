"""Lets code ask whether it is being recorded, and tell the recorder what torch cannot see."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Protocol

from torch import Tensor


class Listener(Protocol):
    def as_one_call(
        self, name: str, function: Callable[..., None], read: Any, written: list[Tensor]
    ) -> AbstractContextManager[None]:
        """Records nothing within the block. In its place, a program calls Python.

        It calls `function(read, written)`, with tensors of its own for those in these two lists.
        The name must not be that of a torch operation.
        """

    def tensor_behind(self, metric: Any) -> Any:
        """Returns the tensor that `item()` or `float()` made a metric of, or else the metric."""

    def paused(self) -> AbstractContextManager[None]:
        """Records nothing within the block."""

    def next_number(self) -> int:
        """Returns the number that the next recorded operation will have."""


LISTENER: ContextVar[Listener | None] = ContextVar("recorder", default=None)


def active_recorder() -> Listener | None:
    """Returns the recorder that is recording this thread, if there is one."""
    return LISTENER.get()
