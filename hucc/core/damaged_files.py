"""Detects damaged zip files, and distinguishes them from disk errors. Does not import torch."""

import contextlib
import errno
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from hucc.core.errors import HuccError
from hucc_launch.common.errors import one_line

# The exceptions that zipfile, NumPy and json raise for a damaged file, depending on the damage.
_DAMAGE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OSError),
    *(LookupError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
)


class DamagedFileError(HuccError):
    pass


@contextlib.contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens a zip file. Raises DamagedFileError for bad contents, and HuccError for I/O errors."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _DAMAGE_ERRORS as error:
        # An I/O error may be temporary, so it must not mark an intact file as damaged.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
            raise HuccError(
                f"{path} cannot be read: {error.strerror}. Try again when it is readable, or "
                "move it away."
            ) from error
        raise DamagedFileError(f"{path} cannot be read ({one_line(error)}).") from error


def verify(path: Path) -> None:
    """Raises DamagedFileError unless every entry matches its checksum."""
    with opened(path) as archive:
        if entry := archive.testzip():
            raise zipfile.BadZipFile(f"{entry} fails its CRC")
