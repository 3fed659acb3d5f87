import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hucc_launch.common.errors import LaunchError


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
