"""A run's folder: its config, its state, and who owns it."""

import errno
import fcntl
import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from hucc_launch.errors import LaunchError, one_line
from hucc_launch.files import write_text

FORMAT = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def record(self) -> dict[str, Any]:
        """run.json, or nothing if no run has started here."""
        file = self.path / "run.json"
        try:
            record: dict[str, Any] = json.loads(file.read_bytes())
            version = int(record["format"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise LaunchError(f"{file} is damaged. Delete it to rebuild it.") from error
        if version > FORMAT:
            raise LaunchError(f"{file} has format {version}, newer than {FORMAT}. Upgrade hucc.")
        return record

    def config(self) -> dict[str, Any]:
        """The resolved config, or nothing if no run has started here."""
        file = self.path / "config.yaml"
        try:
            return dict(yaml.safe_load(file.read_bytes()))
        except FileNotFoundError:
            return {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise LaunchError(f"{file} is not a config: {one_line(error)}") from error

    def update(self, **fields: Any) -> None:
        record = {"format": FORMAT} | self.record() | fields
        write_text(self.path / "run.json", json.dumps(record, indent=2) + "\n")

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Keeps other processes out. The lock dies with its process, so it is never stale."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise LaunchError(
                        f"{self.path} is in use by another process. "
                        "Wait for it to end, or choose another folder."
                    ) from None
                # Otherwise the file system has no locks, as on some Lustre mounts.
            yield

    @contextmanager
    def attempt(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Records a start, and then how it ended."""
        attempts = self.record().get("attempts", 0) + 1
        text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
        write_text(self.path / "config.yaml", text)
        self.update(state="running", attempts=attempts, error=None, code=_code_version())
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self.update(state="preempted")
            raise
        except BaseException as error:
            self.update(state="failed", error=one_line(error))
            raise
        self.update(state="done")


def _code_version() -> dict[str, str | None]:
    """The commit of the working folder, marked if it has uncommitted changes."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        commit = ""
    return {"commit": commit or None}
