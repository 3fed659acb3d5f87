import os
from pathlib import Path

from hucc_launch.interface import LaunchError


class HuccError(LaunchError):
    """A fault whose message names the cause and the remedy."""


class ConfigError(HuccError, ValueError):
    """A setting that cannot work. The message starts with its key."""


class ActorError(HuccError):
    """An actor or an env raised, or is stuck."""


class EvaluationError(HuccError):
    """The evaluation raised, or is stuck."""


class RankError(HuccError):
    """Another of the run's learners has gone, or doesn't answer."""


class DivergedError(HuccError):
    """A loss or a weight is no longer a number."""

    def __str__(self) -> str:
        advice = "Training has diverged, and this state is not saved. Try a lower optim.lr."
        return f"{super().__str__()} {advice}"


def check_writable(path: Path) -> None:
    """Before the work whose result would otherwise be lost."""
    folder = next(each for each in path.absolute().parents if each.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise HuccError(f"{path} cannot be written. Name a file in a folder of yours.")
