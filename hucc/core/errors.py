"""hucc's exceptions."""

import os
from pathlib import Path

from hucc_launch.common.errors import LaunchError


class HuccError(LaunchError):
    """The base class of hucc's errors. The message states the cause and the remedy."""


class ConfigError(HuccError, ValueError):
    """A setting is invalid, or is incompatible with another. The message starts with its key."""


class ActorError(HuccError):
    """An actor or an env raised an exception, or is stuck."""


class EvaluationError(HuccError):
    """The evaluation raised an exception, or is stuck."""


class CallbackError(HuccError):
    """A callback raised an exception."""


class RecordError(HuccError):
    """A captured update has made updates that torch would not have made."""


class UnsteppedError(HuccError):
    """A parameter gets gradients, and nothing trains it."""


class RankError(HuccError):
    """Another rank of the run has exited, or does not respond."""


class DivergedError(HuccError):
    """A loss or a weight is NaN or infinite."""

    def __str__(self) -> str:
        advice = "Training has diverged, and this state is not saved. Try a lower optim.lr."
        return f"{super().__str__()} {advice}"


def check_writable(path: Path) -> None:
    """Raises HuccError if `path` cannot be written. Call it before computing what to write."""
    folder = next(each for each in path.absolute().parents if each.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise HuccError(f"{path} cannot be written. Choose a file in a writable folder.")
