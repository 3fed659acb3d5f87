import difflib
from collections.abc import Iterable

from hucc_launch.errors import LaunchError


class HuccError(LaunchError):
    """A fault whose message names the cause and the remedy."""


class ConfigError(HuccError, ValueError):
    """A setting that cannot work. The message starts with its key."""


class ActorError(HuccError):
    """An actor or an env raised, or is stuck."""


class DivergedError(HuccError):
    """A loss or a weight is no longer a number."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
