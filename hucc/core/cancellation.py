"""How long work on another thread learns that nobody waits for it any more."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_thread = threading.local()


class Cancelled(Exception):
    """Ends such work. A thread that is still in torch when Python exits would abort the process."""


@contextlib.contextmanager
def cancel_when(condition: Callable[[], bool]) -> Iterator[None]:
    """For what the calling thread does within."""
    outer, _thread.condition = getattr(_thread, "condition", bool), condition
    try:
        yield
    finally:
        _thread.condition = outer


def check_cancelled() -> None:
    if getattr(_thread, "condition", bool)():
        raise Cancelled
