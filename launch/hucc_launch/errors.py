import difflib
from collections.abc import Iterable


class LaunchError(Exception):
    """A fault that the user can mend. Its message says how, so it needs no traceback."""


def one_line(error: BaseException) -> str:
    """The type and the message of an exception, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2].strip()


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    choices = sorted(choices)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
