"""Turns Ctrl-C, a closed terminal and a scheduler's warnings into a request to stop."""

import os
import signal
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn, Self

# USR2 only warns of a time limit. The others demand a stop.
URGENT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STOP_SIGNALS = (*URGENT_SIGNALS, signal.SIGUSR2)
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
                # nohup ignores HUP, and an app's own handler for it may mean something else.
                if number == signal.SIGHUP and signal.getsignal(number) != signal.SIG_DFL:
                    continue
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
        if number == signal.SIGHUP and frame:
            _discard_terminal_output()
        if not self:
            self.signal, self._since = signal.Signals(number), time.monotonic()
        elif number == signal.SIGINT and self.age_s > _FORCE_AFTER_S:
            raise KeyboardInterrupt


def _discard_terminal_output() -> None:
    """Keeps writes to a closed terminal, or to a pipe that has ended with it, from raising."""
    for stream in (1, 2):
        with suppress(OSError):
            if not stat.S_ISREG(os.fstat(stream).st_mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


class PolledStop(StopRequest):
    """A StopRequest that installs its handlers at the first poll.

    An app that never polls therefore still ends when it receives a signal.
    """

    seen = False  # whether the app has been told to stop

    @property
    def is_polled(self) -> bool:
        return signal.SIGTERM in self._previous

    def poll(self) -> bool:
        if not self.is_polled:
            self.catch(STOP_SIGNALS)
        self.seen = bool(self)
        return self.seen


polled_stop = PolledStop()
# An app's forked workers never poll, so restore their handlers to let the app terminate them.
os.register_at_fork(after_in_child=polled_stop.release)


def app_handles_warning() -> bool:
    """Whether the app has a handler of its own for USR2."""
    handler = signal.getsignal(signal.SIGUSR2)
    return callable(handler) and getattr(handler, "__self__", None) is not polled_stop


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

        USR2 counts only if the app installed its own handler for it, and HUP does not count.
        """
        try:
            received = set(os.read(self._reader, 1 << 16)) - {signal.SIGHUP}
        except BlockingIOError:
            return False
        if not app_handles_warning():
            received.discard(signal.SIGUSR2)
        return not received.isdisjoint(STOP_SIGNALS)


def is_interruption(error: BaseException) -> bool:
    """Whether the exception means that a run stopped on request."""
    if isinstance(error, SystemExit):
        return error.code in [128 + number for number in STOP_SIGNALS]
    return isinstance(error, KeyboardInterrupt)
