"""Searches outputs for values that only their owner may read."""

import os
import zipfile

# Drawn, because a sweep freezes the tests' own files too.
TOKEN, OTHER = (f"made-up-{os.urandom(4).hex()}" for _ in range(2))
PIN = 10**11 + int.from_bytes(os.urandom(4))


def files_with(texts, *places):
    """Returns the files that hold one of the texts, and whose own mode lets others read them."""
    files = [path for place in places for path in (place, *place.rglob("*")) if path.is_file()]
    assert files
    shared = (path for path in files if path.stat().st_mode & 0o044)
    return [path for path in shared if any(text.encode() in _bytes(path) for text in texts)]


def _bytes(path):
    content = path.read_bytes()
    if path.suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
        content += content.replace(b"\0", b"")  # NumPy's text has four bytes to a character
    return content
