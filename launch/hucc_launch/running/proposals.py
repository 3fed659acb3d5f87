"""A worker's end of its proposer: the process that makes a search's next runs.

Making a run needs the app's configs and perhaps Optuna, and may hang. So the supervisor leaves it
to `submitting/proposer.py`, and never waits for an answer.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

from hucc_launch.common.errors import LaunchError
from hucc_launch.jobs.array import MAX_KILLS, JobArray
from hucc_launch.running.processes import MESSAGE_BYTES
from hucc_launch.search.definition import SearchEnding, SearchFolder


class Proposals:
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
        self.channel.close()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _start(self) -> None:
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.setblocking(False)
        module = "hucc_launch.submitting.proposer"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, self._array.path, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
