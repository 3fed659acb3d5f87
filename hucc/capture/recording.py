"""Lets code ask whether it is being recorded, and tell the recorder what torch cannot see."""

from contextvars import ContextVar
from typing import Any, Protocol


class Listener(Protocol):
    def add_call(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Records an operation that ran outside torch. Its result must be new tensors."""

    def next_number(self) -> int:
        """Returns the number that the next recorded operation will have."""


LISTENER: ContextVar[Listener | None] = ContextVar("recorder", default=None)


def active_recorder() -> Listener | None:
    """Returns the recorder that is recording this thread, if there is one."""
    return LISTENER.get()
