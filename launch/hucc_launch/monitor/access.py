"""Keeps the machine's other users, who can all reach its loopback interface, out of a page.

The owner opens an address with a token, and the browser gets a cookie for the later requests.
"""

import hashlib
import hmac
import os
import re
import secrets
import socket
import stat
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM

HOST = "127.0.0.1"
_NO_TOKEN = f"This page is private. Open the whole address that `{PROGRAM} monitor` has printed."
_OTHER_USER = "This page admits only connections from the account that started it."
_OTHER_SITE = "This page takes no requests from other pages."


class LocalServer:
    """Listens on loopback: on `port`, or without one, on the first free port from `first_port`.

    Attributes:
        token: What a client must show, or None if the server has a login of its own.
        home: A private folder for the server's files.
    """

    def __init__(self, port: int | None, first_port: int) -> None:
        for each in range(first_port, first_port + 1000) if port is None else [port]:
            with suppress(OSError, OverflowError):
                self.socket = socket.create_server((HOST, each))
                break
        else:
            raise LaunchError(f"Port {each} is in use, or is not allowed. Choose another --port.")
        self.port: int = self.socket.getsockname()[1]
        self.token: str | None = secrets.token_hex(24)
        self._home = tempfile.TemporaryDirectory(prefix="hucc-monitor-")
        self.home = Path(self._home.name)

    def close(self) -> None:
        self.socket.close()
        self._home.cleanup()


class Request(NamedTuple):
    target: str  # the path and the query
    headers: Mapping[str, str]  # by lower-case name
    ports: tuple[int, int]  # the client's, and the server's


class Answer(NamedTuple):
    status: int
    text: str
    headers: Mapping[str, str] = {}


def intercept(request: Request, token: str | None) -> Answer | None:
    """Returns a refusal or a redirection, or None if the server may answer the request.

    Without a token, the server must have a login of its own.
    """
    origin = request.headers.get("origin")
    if origin and origin.partition("://")[2] != request.headers.get("host"):
        return Answer(403, _OTHER_SITE)
    if token is None or _same(request.headers.get("authorization", ""), f"Bearer {token}"):
        return None
    # The name is this server's own, because all ports of a host share their cookies.
    digest = hashlib.sha256(token.encode()).hexdigest()
    cookie = f"hucc-{digest[:8]}={digest[8:]}"
    path, _, query = request.target.partition("?")
    if _same(parse_qs(query).get("token", [""])[0], token):
        setting = f"{cookie}; Path=/; HttpOnly; SameSite=Lax"
        return Answer(303, "", {"Location": path, "Set-Cookie": setting})
    if not any(_same(each, cookie) for each in re.split(r"; *", request.headers.get("cookie", ""))):
        return Answer(403, _NO_TOKEN)
    # For the same reason, another user's server may have been sent the cookie. Root is exempt,
    # since it stands for some other account, as in a container.
    if os.getuid() and is_another_users(*request.ports):
        return Answer(403, _OTHER_USER)
    return None


def is_another_users(port: int, remote_port: int = 0) -> bool:
    """Whether Linux lists this TCP socket as neither this user's nor root's.

    A socket that listens has the remote port 0.
    """
    owners = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            for line in Path(table).read_text().splitlines():
                _, local, remote, _, _, _, _, owner, *_ = line.split()
                if local.endswith(f":{port:04X}") and remote.endswith(f":{remote_port:04X}"):
                    owners.add(int(owner))
    return bool(owners - {os.getuid(), 0})


def hide_output() -> None:
    """Closes the output to other users if it is a file, such as a job's log."""
    with suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)


def is_loopback(host: str) -> bool:
    name = urlsplit(host if "://" in host else f"//{host}").hostname or ""
    return name in ("localhost", "::1", "0.0.0.0") or name.startswith("127.")


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
