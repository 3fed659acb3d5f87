"""Types for argparse."""

import argparse
from pathlib import Path

from hucc.core.errors import check_writable


def count(text: str) -> int:
    """Parses a positive whole number, which may be written as 1e3."""
    if not 1 <= (number := float(text)) <= 1e12 or number != int(number):
        raise argparse.ArgumentTypeError(f"should be a whole number from 1 to 1e12, not {text}")
    return int(number)


def writable(text: str) -> Path:
    """Parses a path, and checks that a file can be written there."""
    check_writable(path := Path(text).expanduser())
    return path
