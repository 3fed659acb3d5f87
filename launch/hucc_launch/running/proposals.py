"""A worker's end of its proposer: the process that makes a search's next runs.

Making a run needs the app's configs and perhaps Optuna, and may hang. So the supervisor leaves it
to `submitting/proposer.py`, and never waits for an answer.
"""

import contextlib
import json

from hucc_launch.common.errors import LaunchError
from hucc_launch.jobs.array import MAX_KILLS, JobArray
from hucc_launch.running.processes import MESSAGE_BYTES, Helper
from hucc_launch.search.definition import SearchEnding, SearchFolder


class Proposals:
    """A worker's end of its proposer: the process that makes a search's next runs.

    Making a run needs the app's configs and perhaps Optuna, and may hang. So the supervisor leaves
    it to `submitting/proposer.py`, and never waits for an answer.
    """

    def __init__(self, array: JobArray) -> None:
        self._array, self._deaths = array, 0
        self._start()

    def ask(self) -> None:
        with contextlib.suppress(ConnectionError):  # `answer` finds that it has died
            self.channel.send(b"next")

    def answer(self) -> bool | None:
        """Returns whether the last request has found runs, or None if it is still open."""
        if self._deaths > MAX_KILLS:
            return False
        try:
            answer = json.loads(self.channel.recv(MESSAGE_BYTES) or "{}")
        except BlockingIOError:
            return None
        except ConnectionError:
            answer = {}
        if "queued" in answer:
            self._deaths = 0
            return bool(answer["queued"])
        self.close()
        self._deaths += 1
        self._start()
        if self._deaths <= MAX_KILLS:
            self.ask()
            return None
        cause = answer.get("error", "its process was killed")
        ending = SearchEnding(f"the next run could not be proposed: {cause}", is_complete=False)
        with contextlib.suppress(OSError, LaunchError):
            SearchFolder.of(self._array).end(ending)
        return False

    def close(self) -> None:
        self._proposer.close()

    def _start(self) -> None:
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._proposer = Helper("submitting.proposer", self._array.path, None, one_thread)
        self.channel = self._proposer.channel
        self.channel.setblocking(False)
