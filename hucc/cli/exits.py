import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hucc_launch.errors import LaunchError


@contextmanager
def exit_plainly() -> Iterator[None]:
    """No traceback for Ctrl-C, or for a fault whose message says what to do."""
    try:
        yield
    except LaunchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
