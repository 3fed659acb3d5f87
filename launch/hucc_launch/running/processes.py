"""Starts the process of each run: forked from a warm parent where that is safe, or else cold."""

import contextlib
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from hucc_launch.common.files import make_private
from hucc_launch.running.backlog import Work

MESSAGE_BYTES = 1 << 16


class RunProcess:
    """The process of one run. It has no `pid` yet while its warm parent is importing the app."""

    def __init__(self, work: Work, environment: Mapping[str, str]) -> None:
        self.work, self._environment = work, environment
        if work.run.has_secrets:
            make_private(work.run.output)
        self.log = work.run.output.open("ab", buffering=0)
        self.pid: int | None = None
        self.returncode: int | None = None
        self.is_requested = False  # whether a warm parent has been asked to fork it
        self.is_orphan = False  # whether its warm parent has died
        self._cold: subprocess.Popen[bytes] | None = None

    def start_cold(self, reason: str = "") -> None:
        array, task, run = self.work
        with self.log:
            if reason:
                with contextlib.suppress(OSError):  # the run reports a full disk itself
                    self.log.write(f"This run starts cold, because {reason}.\n".encode())
            arguments = [array.path, str(task), run.path]
            self._cold = _python("attempt", arguments, self.log, self._environment)
        self.pid = self._cold.pid

    def poll(self) -> int | None:
        if self._cold:
            self.returncode = self._cold.poll()
        elif self.is_orphan and not _is_alive(self.pid):
            self.returncode = -signal.SIGKILL  # its true code was lost with its parent
        return self.returncode

    def send_signal(self, number: signal.Signals) -> None:
        """Sends a signal. One that comes just as the process is forked is lost, so repeat it."""
        if self.poll() is not None:
            return
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        elif not self.is_requested and number != signal.SIGUSR2:
            self.returncode = -number
            self.log.close()

    def kill_leftovers(self) -> None:
        """Kills any processes that the run has left behind."""
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


class Starter:
    """Starts runs. With `warm`, it keeps a parent for each distinct app and environment."""

    def __init__(self, warm: bool) -> None:
        self._warm = warm and sys.platform == "linux"  # the safety checks read /proc
        self._parents: dict[str, _Parent] = {}

    def start(self, work: Work, environment: Mapping[str, str]) -> RunProcess:
        process = RunProcess(work, environment)
        if not (self._warm and work.array.options.warm_start):
            process.start_cold()
            return process
        key = json.dumps([work.array.plan["entry"], dict(environment)])
        if key not in self._parents or self._parents[key].is_lost:
            self._parents[key] = _Parent(work.array.path, environment)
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


class _Parent:
    """The supervisor's end of a warm parent. `warm_parent.py` describes the messages."""

    def __init__(self, array: Path, environment: Mapping[str, str]) -> None:
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, tempfile.TemporaryFile("a+b") as printed:
            arguments = [array, str(theirs.fileno())]
            self._process = _python("warm_parent", arguments, printed, environment, theirs.fileno())
        self.is_open, self._is_ready = True, False
        self._cold_reason = ""
        self._runs: dict[int, RunProcess] = {}
        self._ids = itertools.count()

    @property
    def is_lost(self) -> bool:
        """Whether it has died although the app can be forked, so that another should start."""
        return not self.is_open and not self._cold_reason

    def start(self, process: RunProcess) -> None:
        if self._cold_reason:
            process.start_cold(self._cold_reason)
            return
        self._runs[next(self._ids)] = process
        self._request()

    def receive(self) -> None:
        try:
            message: dict[str, Any] = json.loads(self.channel.recv(MESSAGE_BYTES) or "{}")
        except ConnectionError:  # it died with a request unread; its last messages still follow
            return
        if "ready" in message:
            self._is_ready = True
            self._request()
        elif "pid" in message:
            self._runs[message["id"]].pid = message["pid"]
            self._runs[message["id"]].log.close()
        elif "code" in message:
            ended = self._runs.pop(message["id"])
            ended.returncode = message["code"]
            ended.log.close()
        else:
            self._give_up(message.get("cold", "the process that imported the app has died"))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.channel.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # and whatever the import started
            self._process.wait()

    def _request(self) -> None:
        for number, process in self._runs.items() if self._is_ready else ():
            if not process.is_requested and process.returncode is None:
                array, task, run = process.work
                body = {"id": number, "array": str(array.path), "task": task, "run": str(run.path)}
                process.is_requested = True
                with contextlib.suppress(ConnectionError):  # `receive` finds that it has died
                    socket.send_fds(
                        self.channel, [json.dumps(body).encode()], [process.log.fileno()]
                    )

    def _give_up(self, reason: str) -> None:
        self.close()
        if not self._is_ready:
            self._cold_reason = reason
            with contextlib.suppress(OSError):
                os.write(1, f"Runs start cold, because {reason}.\n".encode())
        for process in self._runs.values():
            if process.pid:
                process.is_orphan = True
            elif process.returncode is None:
                process.start_cold(reason)


def _python(
    module: str, arguments: list[Any], log: IO[bytes], environment: Mapping[str, str], *kept: int
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", f"hucc_launch.running.{module}", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env={**os.environ, **environment},
        pass_fds=kept,
        process_group=0,
    )


def _is_alive(pid: int | None) -> bool:
    """Whether a process exists and is not a zombie, which an orphan may stay in a container."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False
