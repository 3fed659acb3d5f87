import difflib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REFUSED = (errno.EACCES, errno.EPERM, errno.ENOTDIR)


class LaunchError(Exception):
    """An error that the user can fix. Its message says how, so no traceback is shown."""


@contextmanager
def exit_without_traceback() -> Iterator[None]:
    """Exits without a traceback on Ctrl-C, a closed pipe or a LaunchError."""
    try:
        yield
    except LaunchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # for example after `| head`; Python would report it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


@contextmanager
def explaining_disk_errors(folder: Path, fault: type[LaunchError] = LaunchError) -> Iterator[None]:
    """Turns disk errors from writing in `folder` into a `fault` with a cause and a remedy.

    Errors about files outside the folder are re-raised unchanged, except for lack of space.
    """
    try:
        yield
    except OSError as error:
        is_named = isinstance(error.filename, str | bytes | os.PathLike)
        own = folder.absolute()
        path = Path(os.fsdecode(error.filename)).absolute() if is_named else own
        is_ours = path.is_relative_to(own) or own.is_relative_to(path)
        is_vital = path.name in ("run.json", "metrics.jsonl") or path.suffix == ".partial"
        if error.errno in _NO_ROOM:
            advice = "What was saved before is intact. Free some space, and start it again."
        elif is_ours and (error.errno == errno.EROFS or (is_named and error.errno in _REFUSED)):
            advice = "Choose a folder that you can write in, or copy this one to such a place."
        elif is_named and error.errno == errno.EEXIST and path == own:
            advice = "Name a folder."
        elif is_ours and error.errno in (errno.EIO, errno.ESTALE):
            advice = "What was saved before is intact. Start it again once the disk works."
        elif is_ours and error.errno == errno.ENOENT and (is_vital or not own.exists()):
            raise fault(f"{path} was deleted or moved while it was in use.") from error
        else:
            raise
        where = own if is_ours else path
        raise fault(f"cannot write in {where}: {error.strerror}. {advice}") from error


@contextmanager
def explaining_file_errors() -> Iterator[None]:
    """Turns any error about a named file into a LaunchError."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        message = f"{error.filename}: {error.strerror}."
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            message += " Ask its owner for access, or work on a copy of the folder."
        raise LaunchError(message) from error


def one_line(error: BaseException) -> str:
    """Returns an exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2].strip()


def nearest(name: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, sorted(choices), n=1)), None)


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest of `choices`, or lists all if none is close."""
    choices = sorted(choices)
    if match := nearest(name, choices):
        return f"Did you mean {match}?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
