"""Private servers on the loopback interface. They save nothing, and end with this process."""

import os
import secrets
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hucc_launch.common.errors import LaunchError, last_line
from hucc_launch.common.files import read_tail
from hucc_launch.monitor.assets import write_pages

HOST, VISDOM_PORT = "127.0.0.1", 8097
_START_TIMEOUT_S = 120
# A process's environment is private, and its command line is not.
_TOKEN, _SOCKET, _READY = "HUCC_PAGE_TOKEN", "HUCC_PAGE_SOCKET", "HUCC_PAGE_READY"


class LocalServer:
    """Runs a module as a server, which takes its socket and its token from `inherited`.

    This process holds the socket, so that nobody else can take the port during a restart.

    Attributes:
        token: What a client must show, or None if the server has a login of its own.
        home: A private folder for the server's files.
    """

    def __init__(self, name: str, module: str, port: int | None, first_port: int) -> None:
        self._name, self._module = name, module
        self._socket = _listening(port, first_port)
        self.port: int = self._socket.getsockname()[1]
        self.token: str | None = secrets.token_hex(24)
        self._home = tempfile.TemporaryDirectory(prefix="hucc-monitor-")
        self.home = Path(self._home.name)
        self._process: subprocess.Popen[bytes] | None = None

    def keep_running(self) -> None:
        """Starts the server if it is not running."""
        if not self._process or self._process.poll() is not None:
            self._stop()
            self._start(*self._prepare())

    def close(self) -> None:
        self._stop()
        self._socket.close()
        self._home.cleanup()

    def _prepare(self) -> tuple[Sequence[str], Mapping[str, str]]:
        """Returns the arguments and the environment variables for a start of the server."""
        raise NotImplementedError

    def _start(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        reading, writing = os.pipe()
        own = {_TOKEN: self.token or "", _SOCKET: str(self._socket.fileno()), _READY: str(writing)}
        with os.fdopen(reading, "rb", 0) as ready:
            with os.fdopen(writing, "wb"), (self.home / "log").open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", self._module, *arguments],
                    stdin=subprocess.PIPE,  # never written; the server exits when the pipe closes
                    stdout=log,
                    stderr=log,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables, **own},
                    pass_fds=(self._socket.fileno(), writing),
                    start_new_session=True,
                )
            if not (select.select([ready], [], [], _START_TIMEOUT_S)[0] and ready.read(1)):
                cause = last_line(read_tail(self.home / "log", 2048))
                raise LaunchError(f"{self._name} did not start: {cause}")

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


class LocalVisdomServer(LocalServer):
    """With a `login`, which is a user name and a password, it asks for that and for no token."""

    def __init__(self, port: int | None, login: tuple[str, str] | None = None) -> None:
        super().__init__("Visdom", "hucc_launch.monitor.serve_visdom", port, VISDOM_PORT)
        self._login = login
        if login:
            self.token = None

    def _prepare(self) -> tuple[Sequence[str], Mapping[str, str]]:
        (self.home / ".visdom").mkdir(exist_ok=True)
        write_pages(self.home / "pages")
        arguments = ["-port", str(self.port), "-bind_local", "-logging_level", "WARNING"]
        arguments += ["-env_path", tempfile.mkdtemp(dir=self.home)]
        variables = {"HOME": str(self.home)}
        if self._login:
            arguments.append("-enable_login")
            variables["VISDOM_USERNAME"], variables["VISDOM_PASSWORD"] = self._login
            variables |= {"VISDOM_COOKIE": secrets.token_hex(), "VISDOM_USE_ENV_CREDENTIALS": "1"}
        return arguments, variables


def inherited() -> tuple[socket.socket, str | None]:
    """Returns a server's socket and token. The server calls it once it is ready to answer."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.write(int(os.environ[_READY]), b"1")
    return socket.socket(fileno=int(os.environ[_SOCKET])), os.environ[_TOKEN] or None


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _listening(port: int | None, first: int) -> socket.socket:
    """Listens on `port`, or without one, on the first free port from `first`."""
    for each in range(first, first + 1000) if port is None else [port]:
        with suppress(OSError, OverflowError):
            return socket.create_server((HOST, each))
    raise LaunchError(f"Port {port or first} is in use, or is not allowed. Choose another --port.")
