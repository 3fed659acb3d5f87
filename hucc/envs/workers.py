"""Gymnasium envs in worker processes, several to a process.

A worker is a fresh interpreter: forking beside torch's threads is unsafe, and multiprocessing's
spawn would run the user's script again. It leaves signals to its parent, which needs it while
saving, and it exits when its parent does, however that happens.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from hucc.envs.stepper import Buffers, Stepper
from hucc_launch.errors import one_line

_BOOT = """\
import signal, sys
for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from hucc.envs.workers import serve
serve(int(sys.argv[1]))
"""
_CLOSE_TIMEOUT_S = 1.0


class EnvWorkerError(Exception):
    """An env raised in a worker process, or the process died."""


class WorkerPool:
    """Has the methods of a Stepper, and runs one in each process."""

    buffers: Buffers  # set before the first call

    def __init__(self, make: Callable[[], gymnasium.Env[Any, Any]], size: int, count: int) -> None:
        pickled = cloudpickle.dumps(make)
        self._workers = [
            _Worker(pickled, slice(size * i // count, size * (i + 1) // count))
            for i in range(count)
        ]

    def reset(self, seed: int) -> None:
        for worker in self._workers:
            worker.send(("reset", (seed, self.buffers.rows(worker.rows))))
        self._collect()

    def step(self) -> None:
        for worker in self._workers:
            worker.send(("step", self.buffers.action[worker.rows]))
        self._collect()

    def close(self) -> None:
        for worker in self._workers:
            worker.send(("close", None))
        for worker in self._workers:
            worker.end()

    def _collect(self) -> None:
        for worker in self._workers:
            for columns, results in zip(self.buffers[1:], worker.receive(), strict=True):
                for name, rows in results.items():
                    columns[name][worker.rows] = rows


class _Worker:
    def __init__(self, pickled_make: bytes, rows: slice) -> None:
        self.rows = rows
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,  # never written: its closing tells of our death
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": "1"} | os.environ,
                start_new_session=True,
            )
        self.send((pickled_make, rows))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a dead worker is reported by `receive`
            self._connection.send(message)

    def receive(self) -> Any:
        try:
            fault, result = self._connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            cause = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            raise EnvWorkerError(f"worker process {self._process.pid} died with {cause}") from None
        if fault:
            error = EnvWorkerError(fault)
            error.add_note(f"In worker process {self._process.pid}:\n{result}")
            raise error
        return result

    def end(self) -> None:
        try:
            self._process.wait(_CLOSE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._connection.close()


def serve(descriptor: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    try:
        pickled_make, rows = connection.recv()
        make = pickle.loads(pickled_make)
        _obey(connection, Stepper([make() for _ in range(rows.start, rows.stop)], rows.start))
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send((one_line(error), traceback.format_exc()))


def _obey(connection: Connection, stepper: Stepper) -> None:
    while True:
        command, argument = connection.recv()
        if command == "close":
            return stepper.close()
        if command == "reset":
            seed, stepper.buffers = argument
            stepper.reset(seed)
        else:
            stepper.buffers.action[...] = argument
            stepper.step()
        _, observation, final_observation, outcome = stepper.buffers
        any_ended = np.any(outcome["terminated"] | outcome["truncated"])
        connection.send((None, (observation, final_observation if any_ended else {}, outcome)))


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
