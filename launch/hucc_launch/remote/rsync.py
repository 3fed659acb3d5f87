"""Runs rsync. As a program, this is its remote shell.

So rsync reaches the host as any request does: past a noisy login, and with no path in a shell.
"""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from hucc_launch.common.errors import LaunchError, exit_without_traceback
from hucc_launch.remote.host import Host

_HOST, _FOLDER = "HUCC_RSYNC_HOST", "HUCC_RSYNC_FOLDER"
_SOME_VANISHED = (23, 24)


def send(host: Host, names: Iterable[str], here: Path, there: str) -> None:
    _rsync(host, names, there, f"{here}/", "host:.")


def receive(host: Host, names: Iterable[str], there: str, here: Path) -> None:
    _rsync(host, names, there, "host:.", f"{here}/")


def _rsync(host: Host, names: Iterable[str], there: str, source: str, target: str) -> None:
    """The target is a `Copy`'s incoming folder, so nothing else can be overwritten."""
    if not shutil.which("rsync"):
        raise LaunchError(f"Copying files to or from {host.name} needs rsync. Install it here.")
    shell = f'"{sys.executable}" -P -m {__name__}'
    options = "--copy-links", "--perms", "--times", "--compress", "--from0", "--files-from=-"
    done = subprocess.run(
        ["rsync", *options, "--rsh", shell, source, target],
        input=b"".join(os.fsencode(f"./{name}\0") for name in names),
        env=os.environ | {_HOST: host.name, _FOLDER: there},
        capture_output=True,
    )
    if done.returncode not in (0, *_SOME_VANISHED):  # the `Copy` knows which it still lacks
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        if said.startswith("error: "):
            raise LaunchError(said.removeprefix("error: "))
        raise LaunchError(f"rsync with {host.name} has failed: {said}\nRepeat the command.")


def _pump(source: int, target: IO[bytes]) -> None:
    with suppress(OSError, ValueError), target:
        while data := os.read(source, 1 << 16):
            target.write(data)
            target.flush()


def _feed(target: IO[bytes]) -> None:
    threading.Thread(target=_pump, args=(0, target), daemon=True).start()


def _output(source: IO[bytes]) -> None:
    while data := source.read1():  # type: ignore[attr-defined]
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    os.set_blocking(0, True)
    os.set_blocking(1, True)
    with exit_without_traceback():
        asked = {"folder": os.environ[_FOLDER], "words": sys.argv[2:]}
        sys.exit(Host(os.environ[_HOST]).run("rsync", asked, _output, _feed))
