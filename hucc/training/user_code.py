"""Notes when users' code has run between updates, since it may have changed what a record holds."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from hucc.capture.sources import is_users, owner_of_frame


class UserCode:
    """What has happened since the last update was recorded.

    Attributes:
        runs: How often `has_run` has been set, for other records than the update's.
        declared: The users' code that took part in that update, each with its global variables.
            It has promised to change nothing in Python.
    """

    def __init__(self) -> None:
        self._has_run = self._has_watched = False
        self.runs = 0
        self.declared: Mapping[CodeType, dict[str, Any]] = {}

    @property
    def has_run(self) -> bool:
        """Whether a user's code has run."""
        return self._has_run

    @has_run.setter
    def has_run(self, value: bool) -> None:
        self._has_run = value
        self.runs += value

    def note_recording(self, declared: Mapping[CodeType, dict[str, Any]]) -> None:
        self.has_run = self._has_watched = False
        self.declared = declared

    def note_call(self, function: object) -> None:
        if is_users(function):
            self.has_run = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For a method of the learner, which may call others that a user has overridden.

        Watching is slow, and once is enough: hucc's own methods call the same code every time.
        """
        has_watched, self._has_watched = self._has_watched, True
        if self.has_run or has_watched:
            yield
        elif sys.gettrace():  # a debugger has it
            self.has_run = True
            yield
        else:
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                if sys.gettrace() == self._on_call:  # or else a breakpoint has started a debugger
                    sys.settrace(None)

    def _on_call(self, frame: FrameType, *_: object) -> None:
        if owner_of_frame(frame) == "user" and frame.f_code not in self.declared:
            self.has_run = True
            sys.settrace(None)
