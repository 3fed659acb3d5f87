"""A lock that holds across nodes on any shared file system, because it needs only renames.

flock holds on one node only with Lustre's `localflock`, NFS's `nolock` or BeeGFS's defaults, and
does not say so. A lease is the one file in its folder, named `free` or `MACHINE.PROCESS.RANDOM`.
Whoever renames it has it. Its holder keeps renaming it, so a name that stays is a dead holder's.
"""

import functools
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hucc_launch.common.files import LockedError, retrying

_FREE = "free"
_RENEW_S, _EXPIRY_S, _POLL_S = 5.0, 60.0, 0.1


@contextmanager
def leased(folder: Path, wait_s: float) -> Iterator[None]:
    """Holds the lease in this folder. Raises LockedError if another has it for `wait_s` seconds."""
    own, has_ended = _acquire(folder, wait_s), threading.Event()

    def renew() -> None:
        nonlocal own
        while not has_ended.wait(_RENEW_S):
            with suppress(OSError):
                own = _take(own) or own

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        renewing.join()
        with suppress(OSError):  # then it expires
            own.rename(folder / _FREE)


def _acquire(folder: Path, wait_s: float) -> Path:
    deadline, seen, seen_at = time.monotonic() + wait_s, "", 0.0
    while True:
        if not (name := _name_in(folder)):
            _create(folder)
            name = _FREE
        if name != seen:
            seen, seen_at = name, time.monotonic()
        is_over = name == _FREE or _has_died(name) or time.monotonic() - seen_at > _EXPIRY_S
        if is_over and (own := _take(folder / name)):
            return own
        if time.monotonic() >= deadline:
            raise LockedError.of(folder)
        time.sleep(_POLL_S)


def _name_in(folder: Path) -> str | None:
    with suppress(FileNotFoundError):
        return retrying(lambda: min((each.name for each in folder.iterdir()), default=None))
    return None


def _create(folder: Path) -> None:
    """Renaming a folder fails if the target holds a file, so there are never two leases."""
    (new := folder.with_name(f".{folder.name}.{os.urandom(4).hex()}")).mkdir()
    (new / _FREE).touch()
    with suppress(OSError):
        new.rename(folder)
    shutil.rmtree(new, ignore_errors=True)


def _take(lease: Path) -> Path | None:
    """Returns the lease's new path, or None if another process has renamed it first."""
    own = lease.with_name(f"{_machine()}.{os.getpid()}.{os.urandom(4).hex()}")
    with suppress(FileNotFoundError):
        return retrying(lambda: lease.rename(own))
    return own if own.exists() else None  # NFS can report a rename as failed after doing it


def _has_died(name: str) -> bool:
    """Whether the holder is known to have died, as one on this machine can be."""
    machine, _, rest = name.partition(".")
    try:
        if machine == _machine():
            os.kill(int(rest.partition(".")[0]), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)  # otherwise it is another user's process
    return False


@functools.cache
def _machine() -> str:
    """Names the processes that share this one's process ids. A container may have its own."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
