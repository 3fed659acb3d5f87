"""One ssh connection to a host, which all commands share. So a second factor is asked for once."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hucc_launch.common.errors import LaunchError, last_line
from hucc_launch.common.text import printable

FAILED = 255  # ssh's own exit code
# A user's config may set these for interactive logins.
_PLAIN = "-T", "-oRemoteCommand=none"
_MASTER = "-oControlMaster=auto", "-oControlPersist=4h", "-oServerAliveInterval=20"
_LONGEST_FOLDER = 30  # a socket's whole path has about 100 bytes


class Connection:
    def __init__(self, host: str) -> None:
        self._host = host
        self._socket: list[str] | None = None  # the option that names it

    def open(self) -> None:
        """Uses a connection that the user's own config shares, or else one of hucc's."""
        if self._socket is not None:
            return
        if not shutil.which("ssh"):
            raise LaunchError(f"Reaching {self._host} needs ssh. Install OpenSSH's client here.")
        own = [f"-oControlPath={_private_folder()}/%C"]
        for self._socket in ([], own):
            if self._control("check").returncode == 0:
                return
        with tempfile.TemporaryFile() as log:  # a proxy command would keep a pipe open
            code = subprocess.call(
                ["ssh", *own, *_MASTER, *_PLAIN, "--", self._host, "true"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if sys.stderr.isatty() else log,
            )
            log.seek(0)
            said = printable(last_line(log.read())).rstrip(".")
        if code == FAILED:
            raise LaunchError(
                f"ssh cannot reach {self._host}{said and ': '}{said}. Once `ssh {self._host}` "
                "works, repeat the command."
            )

    def command(self, *words: str) -> list[str]:
        return [
            "ssh",
            *(self._socket or []),
            "-oControlMaster=no",
            *_PLAIN,
            "--",
            self._host,
            *words,
        ]

    @contextmanager
    def tunnel(self, port: int, its_port: int) -> Iterator[None]:
        """Leads a port of this machine's loopback to one of the host's."""
        ends = f"-L127.0.0.1:{port}:127.0.0.1:{its_port}"
        if (done := self._control("forward", ends)).returncode:
            raise LaunchError(f"ssh cannot open port {port}: {last_line(done.stderr)}")
        try:
            yield
        finally:
            self._control("cancel", ends)

    def _control(self, order: str, *options: str) -> subprocess.CompletedProcess[bytes]:
        command = ["ssh", *(self._socket or []), "-O", order, *options, "--", self._host]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)


def _private_folder() -> Path:
    parent = os.environ.get("XDG_RUNTIME_DIR", "")
    is_usable = len(parent) <= _LONGEST_FOLDER and os.access(parent, os.W_OK)
    folder = Path(parent if is_usable else "/tmp", f"hucc-{os.getuid()}")
    if not os.path.lexists(folder):
        folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise LaunchError(
            f"{folder} is not your own private folder, so another user could use a connection in "
            "it. Delete it, or set XDG_RUNTIME_DIR to a short path of your own."
        )
    return folder
