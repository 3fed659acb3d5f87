"""Starts the process of each run: forked from a warm parent, or cold, in a new interpreter."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from hucc_launch.common.files import make_private
from hucc_launch.common.signals import STOP_SIGNALS
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.followers import followers
from hucc_launch.jobs.slots import Slot

MESSAGE_BYTES = 1 << 16
_COLD_NOTE = b"This run starts cold, because the process that imported the app has ended.\n"


class Starter:
    """Starts runs. It keeps a warm parent for each distinct app and environment."""

    def __init__(self) -> None:
        self._parents: dict[str, _Parent] = {}

    def start(
        self, array: JobArray, task: int, run: RunFolder, environment: Slot, warm: bool
    ) -> "Process":
        process = Process(array.path, task, run, environment)
        if not warm:
            process.start_cold()
            return process
        key = json.dumps([array.plan["entry"], environment])
        if key not in self._parents or self._parents[key].is_lost:
            self._parents[key] = _Parent(array.path, environment)
        self._parents[key].start(process)
        return process

    def wait(self, timeout_s: float, others: Sequence[socket.socket] = ()) -> None:
        """Waits until a forked run starts or ends, one of `others` is ready, or `timeout_s`."""
        parents = {p.channel: p for p in self._parents.values() if p.is_open}
        for channel in select.select([*parents, *others], [], [], timeout_s)[0]:
            if channel in parents:
                parents[channel].receive()

    def close(self) -> None:
        for parent in self._parents.values():
            parent.close()


class Process:
    """The process of one run. It has no `pid` yet while its warm parent is importing the app."""

    def __init__(self, array: Path, task: int, run: RunFolder, environment: Slot) -> None:
        self.arguments, self._environment = [str(array), str(task), str(run.path)], environment
        if run.has_secrets:
            make_private(run.output)
        self.log = run.output.open("ab", buffering=0)
        self.pid: int | None = None
        self.code: int | None = None
        self.is_requested = False  # whether a warm parent has been asked to fork it
        self.is_orphan = False  # whether its warm parent has died
        self._cold: subprocess.Popen[bytes] | None = None

    def start_cold(self, note: bytes = b"") -> None:
        with contextlib.suppress(OSError):  # the run reports a full disk itself
            self.log.write(note)
        self._cold = _python("running.attempt", self.arguments, self.log, self._environment)
        self.pid = self._cold.pid

    def poll(self) -> int | None:
        """Returns the exit code once the run has ended, and kills what it has left behind."""
        if self._cold:
            self.code = self._cold.poll()
        elif self.is_orphan and not _is_alive(self.pid):
            self.code = -signal.SIGKILL  # its true code was lost with its parent
        if self.code is not None:
            self.log.close()
            if self.pid:
                _kill_group(self.pid)
                self.pid = None
        return self.code

    def send_signal(self, number: signal.Signals) -> None:
        """Sends a signal. One that comes just as the process is forked is lost, so repeat it."""
        if self.poll() is not None:
            return
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        elif not self.is_requested and number != signal.SIGUSR2:
            self.code = -number


class Helper:
    """A process that loads the app, and then answers messages: `MODULE ARRAY SOCKET`."""

    def __init__(self, module: str, array: Path, log: IO[bytes] | None, environment: Slot) -> None:
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            arguments = [str(array), str(theirs.fileno())]
            self._process = _python(module, arguments, log, environment, theirs.fileno())
        self.is_open = True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.channel.close()
            _kill_group(self._process.pid)  # with whatever the import started
            self._process.wait()


class Waker:
    """Calls `submitting/waker.py` for a job, one at a time. It may have to wait for a lock."""

    def __init__(self, array: JobArray) -> None:
        self.array, self.is_due = array, False
        self._process: subprocess.Popen[bytes] | None = None

    def step(self) -> bool:
        """Returns whether a call is under way."""
        if self._process and self._process.poll() is None:
            return True
        # A signal for the whole job may end it while Python is still starting.
        is_due = self.is_due or bool(self._process and -self._process.returncode in STOP_SIGNALS)
        self.is_due, self._process = False, None
        if is_due and followers(self.array.sweep_dir):
            self._process = _python("submitting.waker", [str(self.array.path)], None, {})
        return self._process is not None


class _Parent(Helper):
    """The supervisor's end of a warm parent. `warm_parent.py` describes the messages."""

    def __init__(self, array: Path, environment: Slot) -> None:
        with tempfile.TemporaryFile("a+b") as printed:
            super().__init__("running.warm_parent", array, printed, environment)
        self._is_ready = False
        self._runs: dict[int, Process] = {}

    @property
    def is_lost(self) -> bool:
        """Whether it has died after importing the app, so that another should take its place."""
        return self._is_ready and not self.is_open

    def start(self, run: Process) -> None:
        if not self.is_open:
            run.start_cold(_COLD_NOTE)
            return
        self._runs[id(run)] = run
        if self._is_ready:
            self._request(run)

    def receive(self) -> None:
        try:
            message = json.loads(self.channel.recv(MESSAGE_BYTES) or "{}")
        except ConnectionError:  # it died with a request unread; its last messages still follow
            return
        if "ready" in message:
            self._is_ready = True
            for run in self._runs.values():
                if run.code is None:
                    self._request(run)
        elif "pid" in message:
            self._runs[message["id"]].pid = message["pid"]
        elif "code" in message:
            self._runs.pop(message["id"]).code = message["code"]
        else:
            self.close()
            for run in self._runs.values():
                if run.pid:
                    run.is_orphan = True
                elif run.code is None:
                    run.start_cold(_COLD_NOTE)

    def _request(self, run: Process) -> None:
        run.is_requested = True
        message = json.dumps([id(run), *run.arguments]).encode()
        with contextlib.suppress(ConnectionError):  # `receive` finds that it has died
            socket.send_fds(self.channel, [message], [run.log.fileno()])


def _python(
    module: str, arguments: list[str], log: IO[bytes] | None, environment: Slot, *kept: int
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", f"hucc_launch.{module}", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env={**os.environ, **environment},
        pass_fds=kept,
        process_group=0,
    )


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _is_alive(pid: int | None) -> bool:
    """Whether a process exists and is not a zombie, which an orphan may stay in a container."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False
