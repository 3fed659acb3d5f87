"""Tells a damaged zip file from a sound one, and from a disk that is failing. Imports no torch."""

import contextlib
import errno
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from hucc.core.errors import HuccError
from hucc_launch.interface import one_line

# What zipfile, NumPy and json raise, according to which byte is wrong.
_SIGNS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OSError),
    *(LookupError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
)


class DamagedFileError(HuccError):
    pass


@contextlib.contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _SIGNS as error:
        # Such a fault may pass, and a sound file must not be set aside for it.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
            raise HuccError(
                f"{path} cannot be read: {error.strerror}. Try again once it can, or move it away."
            ) from error
        raise DamagedFileError(f"{path} cannot be read ({one_line(error)}).") from error


def verify(path: Path) -> None:
    """Raises DamagedFileError unless every entry matches its checksum."""
    with opened(path) as archive:
        if entry := archive.testzip():
            raise zipfile.BadZipFile(f"{entry} fails its CRC")
