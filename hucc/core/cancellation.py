"""Cooperative cancellation for background threads."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_thread = threading.local()


class Cancelled(Exception):
    """Unwinds work that has been cancelled.

    Such work cannot be left running, because a thread that is still inside torch when Python exits
    aborts the process.
    """


@contextlib.contextmanager
def cancel_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Within this context, `check_cancelled` raises on this thread if `condition()` is true."""
    outer, _thread.condition = getattr(_thread, "condition", bool), condition
    try:
        yield
    finally:
        _thread.condition = outer


def check_cancelled() -> None:
    """Raises Cancelled if the calling thread's work has been cancelled."""
    if getattr(_thread, "condition", bool)():
        raise Cancelled
