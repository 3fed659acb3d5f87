"""Destinations for windows: a Visdom server, or a log file that Visdom can replay."""

import contextlib
import getpass
import importlib
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any, Protocol

from hucc_launch.common.files import write_text
from hucc_launch.monitor.access import is_another_users, is_loopback
from hucc_launch.monitor.errors import MonitorError
from hucc_launch.monitor.windows import Window

_TIMEOUT_S = 5
MISSING_VISDOM = (
    "Visdom is not installed. On Python 3.12 or newer, run `pip install visdom`. On 3.11, run this "
    "in hucc's folder: "
    "`PIP_CONSTRAINT=tools/visdom-constraints.txt "
    "PIP_BUILD_CONSTRAINT=tools/visdom-constraints.txt "
    "pip install --use-pep517 visdom 'tornado<6.6'`."
)


class Sink(Protocol):
    """Every method may raise OSError."""

    def has(self, env: str, name: str) -> bool: ...
    def send(self, env: str, name: str, window: Window) -> None: ...
    def flush(self) -> None: ...

    def close(self, env: str, name: str | None) -> None:
        """Removes a window, or with None, the whole environment."""


def login_from_environment() -> tuple[str, str] | None:
    """Returns the user name and the password for Visdom's login, if the password is set."""
    password = os.environ.get("VISDOM_PASSWORD")
    return (os.environ.get("VISDOM_USERNAME") or getpass.getuser(), password) if password else None


class Server:
    """A Visdom server. `token` is that of a `LocalVisdomServer`."""

    def __init__(
        self, host: str, port: int, login: tuple[str, str] | None = None, token: str | None = None
    ) -> None:
        self._host, self._port, self._login, self._token = host, port, login, token
        self._client: Any = None
        self._has_checked_owner = False  # since the last flush or error

    def __str__(self) -> str:
        return f"{self._host}:{self._port}"

    def has(self, env: str, name: str) -> bool:
        return bool(self._post({"win": name, "eid": env}, "win_exists") == "true")

    def send(self, env: str, name: str, window: Window) -> None:
        self._post(window | {"win": name, "eid": env}, "events")

    def flush(self) -> None:
        self._has_checked_owner = False

    def close(self, env: str, name: str | None) -> None:
        # Visdom answers with an error if the environment is gone, or was never saved to a file.
        with contextlib.suppress(ConnectionError):
            self._post({"win": name, "eid": env}, "close")
            if name is None:
                self._post({"eid": env}, "delete_env")

    def _post(self, message: dict[str, Any], endpoint: str) -> Any:
        if not self._has_checked_owner and is_loopback(self._host) and is_another_users(self._port):
            raise ConnectionError(f"The server at {self} is another user's, so it is sent nothing")
        self._has_checked_owner = True
        try:
            self._client = self._client or self._connect()
            return self._client._send(message, endpoint, quiet=True)
        except (OSError, RuntimeError) as error:
            self._has_checked_owner = False
            if self._client:
                self._client._session = None  # a restarted server needs a new login
            raise ConnectionError(
                f"Visdom at {self} does not answer, or refuses the request"
            ) from error

    def _connect(self) -> Any:
        stock: Any = _import_visdom().Visdom
        logging.getLogger("visdom").setLevel(logging.ERROR)
        options: dict[str, Any] = {"timeout": _TIMEOUT_S}
        if is_loopback(self._host):  # which a site's proxy cannot reach
            options["proxies"] = {"http": None, "all": None}
        if token := self._token:
            options["auth"] = lambda request: _with_token(request, token)

        class ClientWithTimeout(stock):  # type: ignore[misc]
            """Adds a timeout, because Visdom's client waits forever for a stalled server."""

            def _handle_post(self, url: str, data: Any = None) -> str:
                response = self.session.post(url, data=data, **options)
                response.raise_for_status()
                return str(response.text)

        username, password = self._login or (None, None)
        return ClientWithTimeout(
            server=self._host if "://" in self._host else f"http://{self._host}",
            port=self._port,
            username=username,
            password=password,
            use_incoming_socket=False,
            raise_exceptions=True,
        )


class LogFile:
    """Holds each window's latest message, in the form that `Visdom.replay_log` reads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[tuple[str, str], str] = {}
        self._changed = False

    def has(self, env: str, name: str) -> bool:
        return (env, name) in self._lines

    def send(self, env: str, name: str, window: Window) -> None:
        self._lines[env, name] = json.dumps(["events", window | {"win": name, "eid": env}]) + "\n"
        self._changed = True

    def close(self, env: str, name: str | None) -> None:
        gone = [key for key in self._lines if key[0] == env and name in (None, key[1])]
        for key in gone:
            del self._lines[key]
        self._changed = self._changed or bool(gone)

    def flush(self) -> None:
        if self._changed:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_text(self._path, "".join(self._lines.values()), durable=False)
            self._changed = False


def _import_visdom() -> Any:
    """Keeps Visdom from importing torch, which would cost seconds and 200 MB for nothing."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        return importlib.import_module("visdom")
    except ImportError:
        raise MonitorError(MISSING_VISDOM) from None
    finally:
        if modules["torch"] is None:
            del modules["torch"]


def _with_token(request: Any, token: str) -> Any:
    """An `auth` of requests. A plain header would be replaced by the entries of ~/.netrc."""
    request.headers["Authorization"] = f"Bearer {token}"
    return request
