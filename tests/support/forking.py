"""Starts a Python command by forking it from a process that has already done its slow imports.

The command is a real process, with its own streams, signals, exit code, environment and folder.
What it starts in turn, such as a sweep's jobs, starts as it would for a user.
"""

import atexit
import functools
import inspect
import json
import os
import re
import select
import socket
import subprocess
import sys
from pathlib import Path

HUCC = str(Path(sys.executable).with_name("hucc"))
# Before a command, these words give it a network that has only loopback.
ISOLATED = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"
# These are read as Python starts or as a library loads, so a fork cannot change them.
_READ_AT_START = re.compile(r"LD_|LC_|LANG|TZ|OMP_|MKL_|CUDA_VISIBLE|PYTHON(?!PATH)")
_SERVER_ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
# On a command's path, these would replace what the server has imported, or change how it starts.
_SHADOWING = "sitecustomize.py", "hucc", "hucc_launch", "hydra", "torch"


def start(command, preload="auto", **options):
    """Returns a `Popen` of the command, which is forked if it can be.

    Args:
        command: Its words.
        preload: What it finds imported. "hydra" is Hydra and the launcher, "config" adds hucc's
            config, and "torch" all of hucc. None starts a new interpreter. "auto" gives a `hucc`
            command what it would import, and any other program "hydra".
        options: As for `Popen`, with `env` among them.
    """
    command = [str(word) for word in command]
    is_isolated = tuple(command[: len(ISOLATED)]) == ISOLATED
    program = command[len(ISOLATED) :] if is_isolated else command
    arguments = _python_arguments(program)
    if preload is None or arguments is None or not _can_fork(options):
        return subprocess.Popen(command, **options)
    if preload == "auto":
        preload = _needed_by(program)
    return Forked(_server(preload), is_isolated, arguments, **options)


def _needed_by(command):
    match command:
        case [program, *_] if program != HUCC:
            return "hydra"
        case [_, "train", *rest]:
            return "config" if "-m" in rest else "torch"
        case [_, "bench" | "collect" | "crossplay" | "eval" | "export" | "solve", *_]:
            return "torch"
    return "hydra"


def _python_arguments(command):
    """Returns the interpreter's arguments, unless it is another program or has options."""
    if command[0] == HUCC:
        return command
    if command[0] == sys.executable and (command[1] in ("-c", "-m") or command[1].endswith(".py")):
        return command[1:]
    return None


def _can_fork(options):
    def read_at_start(env):
        return {name: value for name, value in env.items() if _READ_AT_START.match(name)}

    env = options["env"]
    folders = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    return (
        options.keys() <= {"env", "cwd", "text", "stdin", "stdout", "stderr"}
        and read_at_start(env) == read_at_start(_SERVER_ENV)
        and not any(Path(folder, name).exists() for folder in folders for name in _SHADOWING)
    )


@functools.cache
def _server(preload):
    """Returns the socket on which a server takes requests. It ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    script = Path(__file__).with_name("fork_server.py")
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno()), preload],
            env={"OPENBLAS_NUM_THREADS": "1"} | _SERVER_ENV,  # as `hucc train` sets it
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # so that Python sets up its stream as the commands need it
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


class Forked(subprocess.Popen):
    """A process that a fork server has started. `Popen` still handles its streams and signals."""

    def __init__(self, server, is_isolated, arguments, **options):
        self._server, self._is_isolated = server, is_isolated
        super().__init__(arguments, **options)

    def _execute_child(self, *positional):
        given = inspect.signature(super()._execute_child).bind(*positional).arguments
        pipes = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        streams = [own if pipe == -1 else pipe for own, pipe in enumerate(pipes)]
        os.umask(umask := os.umask(0o022))
        command = {
            "arguments": self.args,
            "env": {name: str(value) for name, value in given["env"].items()},
            "cwd": str(Path(given["cwd"] or ".").resolve(strict=True)),
            "is_isolated": self._is_isolated,
            "umask": umask,
            "cpus": list(os.sched_getaffinity(0)),
        }
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(self._server, [b"."], [theirs.fileno(), *streams])
        self._channel.send(json.dumps(command).encode())
        self.pid = self._receive()
        ends = "p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"
        self._close_pipe_fds(*(given[name] for name in ends))

    def _receive(self):
        number = self._channel.recv(32)
        assert number, "the fork server has ended; its error is in the output of its first test"
        return int(number)

    def _has_ended(self, timeout):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            with self._channel:
                self.returncode = self._receive()
        return self.returncode is not None

    def poll(self):
        self._has_ended(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_ended(timeout and max(timeout, 0)):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode
