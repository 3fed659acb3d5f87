"""Turns Ctrl-C and a scheduler's warnings into a request to stop at the next safe point."""

import os
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
# A second Ctrl-C quits at once if it comes this long after the first. An earlier one is treated as
# an accidental double press.
_FORCE_AFTER_S = 3.0


class StopRequest:
    """A context manager that records the first stop signal, and is truthy from then on.

    It catches signals only if it is entered on the main thread.
    """

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._since = 0.0
        self._previous: dict[signal.Signals, Any] = {}

    def __bool__(self) -> bool:
        return self.signal is not None

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._since if self else 0.0

    def catch(self, numbers: Iterable[signal.Signals]) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in set(numbers) - set(self._previous):
                self._previous[number] = signal.signal(number, self._note)

    def release(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, handler or signal.SIG_DFL)

    def __enter__(self) -> Self:
        self.catch(STOP_SIGNALS)
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def take(self, number: int) -> None:
        """Records a signal that another of the run's processes received."""
        if not self:
            self._note(number, None)

    def reraise(self) -> NoReturn:
        """Calls the previous handler, such as submitit's, and exits. Use it after `__exit__`."""
        assert self.signal is not None
        if callable(previous := signal.getsignal(self.signal)):
            with suppress(SystemExit):
                previous(self.signal, None)
        raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self:
            self.signal, self._since = signal.Signals(number), time.monotonic()
        elif number == signal.SIGINT and self.age_s > _FORCE_AFTER_S:
            raise KeyboardInterrupt


class PolledStop(StopRequest):
    """A StopRequest that installs its handlers at the first poll.

    An app that never polls therefore still ends when it receives a signal.
    """

    seen = False  # whether the app has been told to stop

    def poll(self) -> bool:
        if len(self._previous) < len(STOP_SIGNALS):
            self.catch(STOP_SIGNALS)
        self.seen = bool(self)
        return self.seen


polled_stop = PolledStop()
# An app's forked workers never poll, so restore their handlers to let the app terminate them.
os.register_at_fork(after_in_child=polled_stop.release)


class SignalLog:
    """Records the signals that arrive, including those that the app's own handlers catch."""

    def __init__(self) -> None:
        self._reader, writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def told_the_app_to_stop(self) -> bool:
        """Whether a stop signal has arrived. Call it only once, because it empties the log.

        USR2 counts only if the app installed its own handler for it.
        """
        try:
            received = set(os.read(self._reader, 1 << 16))
        except BlockingIOError:
            return False
        handler = signal.getsignal(signal.SIGUSR2)
        if not callable(handler) or getattr(handler, "__self__", None) is polled_stop:
            received.discard(signal.SIGUSR2)
        return not received.isdisjoint(STOP_SIGNALS)


def is_interruption(error: BaseException) -> bool:
    """Whether the exception means that a run stopped on request."""
    if isinstance(error, SystemExit):
        return error.code in [128 + number for number in STOP_SIGNALS]
    return isinstance(error, KeyboardInterrupt)
