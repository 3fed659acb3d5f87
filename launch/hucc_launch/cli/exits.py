import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hucc_launch.common.errors import LaunchError


@contextmanager
def exit_plainly() -> Iterator[None]:
    """No traceback for Ctrl-C, a closed pipe, or for a fault whose message says what to do."""
    try:
        yield
    except LaunchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`; Python would report it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
