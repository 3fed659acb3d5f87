"""Runs Gymnasium envs in worker processes, with several envs per process.

Each worker is a fresh interpreter, because forking is unsafe while torch has threads, and
multiprocessing's spawn would run the user's script again. Workers ignore stop signals, because the
parent still needs them while it saves a checkpoint. When the parent exits for any reason, the
workers and the processes that they started are killed.
"""

import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from hucc.envs.info import Reading
from hucc.envs.stepper import StepOptions, Stepper
from hucc.envs.vector import Buffers
from hucc_launch.common.errors import one_line
from hucc_launch.common.machine import resident_bytes

_BOOT = """\
import signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from hucc.envs.workers import serve
serve(int(sys.argv[1]))
"""
_START_TIMEOUT_S, _CLOSE_TIMEOUT_S, _POLL_S = 10.0, 1.0, 0.2


class EnvWorkerError(Exception):
    """An env raised an exception in a worker process, or the process died."""


class WorkerPool:
    """Divides `size` envs among `count` worker processes, each of which runs a Stepper.

    `variables` are extra environment variables for the workers. If any are given, the workers'
    stderr is discarded.
    """

    buffers: Buffers

    def __init__(
        self,
        make: Callable[[], gymnasium.Env[Any, Any]],
        options: StepOptions,
        size: int,
        count: int,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        pickled = cloudpickle.dumps((make, options))
        self._workers = [
            _Worker(pickled, slice(size * i // count, size * (i + 1) // count), variables)
            for i in range(count)
        ]

    def reset(self, seed: int) -> None:
        for worker in self._workers:
            worker.send(("reset", (seed, self.buffers.rows(worker.rows))))
        self._collect()

    def step(self) -> Reading | None:
        for worker in self._workers:
            worker.send(("step", [rows[worker.rows] for rows in self.buffers.actions.values()]))
        return self._collect()

    def infos(self) -> list[dict[str, Any]]:
        for worker in self._workers:
            worker.send(("infos", None))
        return [info for worker in self._workers for info in worker.receive()]

    def render(self) -> Any:
        self._workers[0].send(("render", None))
        return self._workers[0].receive()

    def resident_bytes(self) -> int:
        """Waits for the workers to build their envs, and returns their total memory.

        A worker that is stuck or has failed counts as 0 here, and is reported when it is next used.
        """
        deadline, total = time.monotonic() + _START_TIMEOUT_S, 0
        for worker in self._workers:
            total += worker.resident_bytes(deadline - time.monotonic())
        return total

    def close(self) -> None:
        for worker in self._workers:
            worker.send(("close", None))
        for worker in self._workers:
            worker.end()

    def _collect(self) -> Reading:
        joined = Reading([], [])
        for worker in self._workers:
            *groups, reading = worker.receive()
            for columns, results in zip(self.buffers[1:], groups, strict=True):
                for name, rows in results.items():
                    columns[name][worker.rows] = rows
            if reading:
                joined.values.extend(reading.values)
                joined.new_names.extend(reading.new_names)
        return joined


class _Worker:
    def __init__(
        self, pickled_make: bytes, rows: slice, variables: Mapping[str, str] | None
    ) -> None:
        self.rows = rows
        self._connection, worker_end = Pipe()
        with worker_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(worker_end.fileno()), *sys.path],
                stdin=subprocess.PIPE,  # never written; it closes when the parent dies
                pass_fds=[worker_end.fileno()],
                env={"OMP_NUM_THREADS": "1"} | os.environ | dict(variables or {}),
                stderr=subprocess.DEVNULL if variables else None,
                start_new_session=True,
            )
        self.send((pickled_make, rows))
        self._unread: list[tuple[str | None, Any]] = []  # a failure that has not been raised yet
        self._resident_bytes: int | None = None  # the first message, sent once its envs are built

    def resident_bytes(self, timeout_s: float) -> int:
        with contextlib.suppress(EOFError, OSError):
            if self._resident_bytes is None and self._connection.poll(max(0, timeout_s)):
                fault, result = self._connection.recv()
                self._resident_bytes = 0 if fault else result
                self._unread += [(fault, result)] if fault else []
        return self._resident_bytes or 0

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a dead worker is reported by `receive`
            self._connection.send(message)

    def receive(self) -> Any:
        if self._resident_bytes is None:
            self._resident_bytes = self._next_message()
        return self._next_message()

    def _next_message(self) -> Any:
        try:
            # A process that the env forked would hold the pipe open after a crash.
            while not self._unread and not self._connection.poll(_POLL_S):
                if self._process.poll() is not None and not self._connection.poll():
                    raise EOFError
            fault, result = self._unread.pop() if self._unread else self._connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            names = {int(each): each.name for each in signal.Signals}
            cause = f"signal {names.get(-code, -code)}" if code < 0 else f"exit code {code}"
            raise EnvWorkerError(f"worker process {self._process.pid} died with {cause}") from None
        if fault:
            error = EnvWorkerError(fault)
            error.add_note(f"In worker process {self._process.pid}:\n{result}")
            raise error
        return result

    def end(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_TIMEOUT_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._connection.close()


def serve(descriptor: int) -> None:
    _end_with_parent()
    connection = Connection(descriptor)
    try:
        pickled_make, rows = connection.recv()
        make, options = pickle.loads(pickled_make)
        stepper = Stepper([make() for _ in range(rows.start, rows.stop)], options, rows.start)
        connection.send((None, resident_bytes(private=True)))
        _run_commands(connection, stepper)
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send((one_line(error), traceback.format_exc()))


def _run_commands(connection: Connection, stepper: Stepper) -> None:
    while True:
        command, argument = connection.recv()
        if command == "close":
            return stepper.close()
        if command in ("render", "infos"):
            connection.send((None, getattr(stepper, command)()))
            continue
        if command == "reset":
            seed, stepper.buffers = argument
            stepper.reset(seed)
            reading = None
        else:
            for column, rows in zip(stepper.buffers.actions.values(), argument, strict=True):
                column[...] = rows
            reading = stepper.step()
        _, observation, final_observation, outcome = stepper.buffers
        any_ended = np.any(outcome["terminated"] | outcome["truncated"])
        final = final_observation if any_ended else {}
        connection.send((None, (observation, final, outcome, reading)))


def _end_with_parent() -> None:
    """Asks the kernel to signal this process group when stdin closes.

    A watchdog thread could not do this while an env hangs holding the GIL.
    """
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
