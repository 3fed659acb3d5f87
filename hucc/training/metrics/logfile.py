"""Writes a run's train.log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hucc_launch.common.errors import LaunchError

log = logging.getLogger(__name__)


class _File(logging.FileHandler):
    def flush(self) -> None:
        with suppress(OSError):  # a failed metrics or checkpoint write reports a full disk
            super().flush()


@contextmanager
def logging_to(path: Path, nowhere_else: bool = False) -> Iterator[None]:
    handler = _File(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    ours = logging.getLogger("hucc")
    root, level, propagates = logging.getLogger(), ours.level, ours.propagate
    if nowhere_else:
        root, ours.propagate = ours, False
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    root.addHandler(handler)
    try:
        yield
    except Exception as error:
        # Log the error to the file only. The code that catches it shows it on the console.
        cause = error.__cause__ if isinstance(error, LaunchError) else error
        details = (type(cause), cause, cause.__traceback__) if cause else None
        handler.handle(log.makeRecord(log.name, logging.ERROR, "", 0, "%s", (error,), details))
        raise
    finally:
        root.removeHandler(handler)
        ours.setLevel(level)
        ours.propagate = propagates
        with suppress(OSError):
            handler.close()
