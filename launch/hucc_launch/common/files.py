"""Atomic and private file writes, and file locks that are released when their process dies."""

import errno
import fcntl
import functools
import json
import os
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from hucc_launch.common.errors import LaunchError

T = TypeVar("T")
PARTIAL_SUFFIX = ".partial"
AGAIN = "repeat the command that trained or submitted it"
_BLOCK_BYTES, _LONGEST_LINE = 1 << 16, 1 << 24
_RETRY_PAUSES_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1)
# How flock fails where there are no locks. 524 is the kernel's own ENOTSUPP.
_NO_LOCKS = (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK, 524)
_held: set[int] = set()  # the descriptors of this process's locks


class LockedError(LaunchError):
    @classmethod
    def of(cls, folder: Path) -> "LockedError":
        return cls(
            f"{folder} is in use by another process. Wait for it to end, or choose another folder."
        )


class DamagedJsonError(LaunchError):
    pass


@contextmanager
def atomic_file(path: Path, durable: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """Yields a temporary file that replaces `path` if the block succeeds.

    With `durable`, the write also survives a crash of the node, at the cost of two fsyncs. Only
    its owner may read a `private` file.
    """
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        if private:
            make_private(partial)
        with partial.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if durable:
        _sync_folder(path.parent)


def make_private(path: Path) -> None:
    """Creates an empty file that only its owner may read, or makes an existing one so."""
    path.touch(0o600)
    if path.stat().st_mode & 0o077:
        path.chmod(0o600)


def reserve_private(path: Path) -> None:
    """Puts an empty private file where other code is about to write, even over another user's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "", durable=False, private=True)


def is_public(path: Path, groups: Collection[int] = ()) -> bool:
    """Whether every user may read this file, and list all the folders above it.

    With `groups`, only the users who belong to all of those are meant.
    """
    real = path.resolve()
    return all(_is_open(each, groups) for each in (real, *real.parents))


def groups_needed_to_enter(folder: Path) -> set[int]:
    """Returns the groups that another user must belong to. The folder need not exist yet."""
    real = folder.resolve()
    above = (each for each in (real, *real.parents) if each.exists() and not _has_acl(each))
    return {each.st_gid for each in map(os.stat, above) if each.st_mode & 0o011 == 0o010}


def _is_open(path: Path, groups: Collection[int]) -> bool:
    status = path.stat()
    needed = 0o055 if stat.S_ISDIR(status.st_mode) else 0o044
    if status.st_gid in groups and not _has_acl(path):
        needed &= stat.S_IRWXG
    return status.st_mode & needed == needed


def _has_acl(path: Path) -> bool:
    """With an access control list, the group's bits of a mode do not say who has access."""
    with suppress(OSError):  # some file systems have no extended attributes
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def write_text(path: Path, text: str, durable: bool = True, private: bool = False) -> None:
    with atomic_file(path, durable, private) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n", durable)


def read_bytes(path: Path, last: int | None = None) -> bytes:
    """Returns a file's content, or only its `last` bytes."""

    def read() -> bytes:
        with path.open("rb", buffering=0) as file:
            if last is not None:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last))
            return file.read()

    return retrying(read)


def retrying(read: Callable[[], T]) -> T:
    """On NFS a read fails for a moment while another node replaces the file, so this repeats it."""
    for pause_s in _RETRY_PAUSES_S:
        try:
            return read()
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.EIO):
                raise
        time.sleep(pause_s)
    return read()


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads a JSON object whose `format` is at most `newest`. Returns {} if it is missing."""
    try:
        content: dict[str, Any] = json.loads(read_bytes(path))
        version = int(content["format"])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedJsonError(f"{path} is damaged. Delete it, and {AGAIN}.") from error
    if version > newest:
        raise LaunchError(f"{path} has format {version}, newer than {newest}. Upgrade hucc.")
    return content


def read_tail(path: Path, size: int) -> bytes:
    """Returns the last `size` bytes of a file, or no bytes if it is missing or unreadable."""
    try:
        return read_bytes(path, last=size)
    except (FileNotFoundError, PermissionError):
        return b""


def lines_from_end(file: BinaryIO, first_bytes: int = _BLOCK_BYTES) -> Iterator[bytes]:
    """Yields a file's lines without their line breaks, last first, in constant memory.

    The first is what follows the last line break. A line of many megabytes comes in pieces.
    """
    end, rest, size = file.seek(0, os.SEEK_END), b"", first_bytes
    while end:
        start, size = file.seek(max(0, end - size)), _BLOCK_BYTES
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from reversed(lines)
        if len(rest) > _LONGEST_LINE:
            yield rest
            rest = b""
        end = start
    yield rest


@contextmanager
def locked(
    path: Path, wait_s: float = 0, shared: bool = False, hands_over: bool = False
) -> Iterator[int]:
    """Locks the file and yields its descriptor.

    A forked child does not keep the lock. With `hands_over`, a program that is started with the
    descriptor does. On a file system without locks, such as some Lustre mounts, the block runs
    unlocked.
    """
    deadline = time.monotonic() + wait_s
    with retrying(lambda: path.open("rb" if shared else "ab")) as file:
        while not _try_to_lock(file.fileno(), shared):
            if time.monotonic() >= deadline:
                raise LockedError.of(path.parent)
            time.sleep(0.05)
        _held.add(file.fileno())
        try:
            yield file.fileno()
        finally:
            # Native code can fork without running Python's handlers, so closing is not enough.
            if file.fileno() in _held and not hands_over:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)
            _held.discard(file.fileno())


def _try_to_lock(descriptor: int, shared: bool) -> bool:
    """Returns False if another process holds the lock."""
    how = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
    try:
        retrying(lambda: fcntl.flock(descriptor, how))
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        if error.errno not in _NO_LOCKS:
            raise
        _warn_of_no_locks()
    return True


def _drop_inherited_locks() -> None:
    while _held:  # each descriptor stays valid, because its file object will close it
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), _held.pop(), inheritable=False)


os.register_at_fork(after_in_child=_drop_inherited_locks)


@functools.cache
def _warn_of_no_locks() -> None:
    print(
        "warning: this file system has no locks. Do not train in one folder twice at once. "
        "Runs without a SLURM job look interrupted while they run.",
        file=sys.stderr,
    )


def is_locked(path: Path) -> bool:
    try:
        with locked(path, shared=True):
            return False
    except (FileNotFoundError, PermissionError):
        return False
    except LockedError:
        return True


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # some network file systems cannot sync a folder
        os.fsync(descriptor)
    os.close(descriptor)
