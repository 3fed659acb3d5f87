"""Destinations for windows: a Visdom server, or a log file that Visdom can replay.

Every method may raise OSError.
"""

import contextlib
import getpass
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from hucc_launch.common.files import write_text
from hucc_launch.monitor.access import is_another_users, is_loopback
from hucc_launch.monitor.assets import package_folder
from hucc_launch.monitor.windows import Window

VISDOM_PORT = 8097
_TIMEOUT_S = 5


def login_from_environment() -> tuple[str, str] | None:
    """Returns the user name and the password for Visdom's login, if the password is set."""
    password = os.environ.get("VISDOM_PASSWORD")
    return (os.environ.get("VISDOM_USERNAME") or getpass.getuser(), password) if password else None


class Server:
    """A Visdom server. `token` is that of a `LocalVisdomServer`.

    Visdom's own client waits forever for a stalled server, and imports torch.
    """

    def __init__(
        self, host: str, port: int, login: tuple[str, str] | None = None, token: str | None = None
    ) -> None:
        self._host, self._port, self._login, self._token = host, port, login, token
        self._session: Any = None
        self._has_checked_owner = False  # since the last flush or error

    def __str__(self) -> str:
        return f"{self._host}:{self._port}"

    def has(self, env: str, name: str) -> bool:
        return self._post({"win": name, "eid": env}, "win_exists") == "true"

    def envs(self) -> set[str]:
        return set(json.loads(self._post({}, "env_state")))

    def send(self, env: str, name: str, window: Window) -> None:
        self._post(window | {"win": name, "eid": env}, "events")

    def flush(self) -> None:
        self._has_checked_owner = False

    def close(self, env: str, name: str | None) -> None:
        """Removes a window, or with None, the whole environment."""
        # Visdom answers with an error if the environment is gone, or was never saved to a file.
        with contextlib.suppress(ConnectionError):
            self._post({"win": name, "eid": env}, "close")
            if name is None:
                self._post({"eid": env}, "delete_env")

    def _post(self, message: dict[str, Any], endpoint: str) -> str:
        if not self._has_checked_owner and is_loopback(self._host) and is_another_users(self._port):
            raise ConnectionError(f"The server at {self} is another user's, so it is sent nothing")
        self._has_checked_owner = True
        try:
            if not self._session:
                self._connect()
            return self._request(endpoint, message)
        except OSError as error:  # which the errors of requests are
            self._session, self._has_checked_owner = None, False  # a new server needs a new login
            cause = f"Visdom at {self} does not answer, or refuses the request"
            raise ConnectionError(cause) from error

    def _connect(self) -> None:
        package_folder("visdom")
        import requests  # which comes with Visdom

        self._session = requests.Session()
        # A site's proxy cannot reach loopback, and ~/.netrc would replace the token.
        self._session.trust_env = not is_loopback(self._host)
        if self._token:
            self._session.headers["Authorization"] = f"Bearer {self._token}"
        if self._login:
            name, password = self._login[0], hashlib.sha256(self._login[1].encode()).hexdigest()
            self._request("", {"username": name, "password": password})

    def _request(self, endpoint: str, message: dict[str, Any]) -> str:
        url = f"{self}/{endpoint}" if "://" in self._host else f"http://{self}/{endpoint}"
        response = self._session.post(url, json.dumps(message), timeout=_TIMEOUT_S)
        response.raise_for_status()
        return str(response.text)


class LogFile:
    """Holds each window's latest message, in the form that `Visdom.replay_log` reads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[tuple[str, str], str] = {}
        self._changed = False

    def has(self, env: str, name: str) -> bool:
        return (env, name) in self._lines

    def envs(self) -> set[str]:
        return {env for env, _ in self._lines}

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


Sink = Server | LogFile
