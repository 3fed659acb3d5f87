class LaunchError(Exception):
    """A fault that the user can mend. Its message says how, so it needs no traceback."""


def one_line(error: BaseException) -> str:
    """The type and the message of an exception, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
