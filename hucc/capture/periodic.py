"""Work that an update does only at intervals, in a form that a captured update can keep."""

from collections.abc import Callable

from hucc.capture.recording import active_recorder


class Periodic:
    """Calls `action` after every `interval` updates.

    A captured update cannot count or branch in Python. It leaves both to this object, which is
    advanced once the update has run. So call `tick` after everything that `action` affects.

    Attributes:
        count: The updates so far.
    """

    is_outside_capture = True

    def __init__(self, interval: int, action: Callable[[], object]) -> None:
        self._interval, self._action, self.count = interval, action, 0

    def tick(self) -> None:
        """Counts the update that is running."""
        if recorder := active_recorder():
            recorder.defer(self)
        else:
            self.advance(1)

    @property
    def remaining(self) -> int:
        """The number of updates until the next action."""
        return self._interval - self.count % self._interval

    def advance(self, calls: int) -> None:
        """Counts updates that have run. They must not be more than `remaining`."""
        self.count += calls
        if calls and self.count % self._interval == 0:
            self._action()
