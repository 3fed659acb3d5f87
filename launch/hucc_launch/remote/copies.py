"""A folder that receives files from another machine, and touches only those that it has received.

Files arrive in a folder of their own, and are then renamed into place. A ledger has the size and
time with which each was put there, so a file that anyone else has written is known and kept.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from hucc_launch.common.files import locked, write_text

OWN_FOLDER = ".hucc-copy"
Versions = Mapping[str, str]  # by each file's path in the folder: a text that changes when it does
_WAIT_S = 600


class Copy:
    def __init__(self, path: Path) -> None:
        self.path, self.own = path, path / OWN_FOLDER
        self._ledger: dict[str, dict[str, str]] = {}  # each file's version, by its stamp

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.own.mkdir(0o700, parents=True, exist_ok=True)
        with locked(self.own / "lock", _WAIT_S):
            with suppress(FileNotFoundError):
                self._ledger = json.loads((self.own / "ledger.json").read_bytes())
            yield

    def incoming(self, name: str) -> Path:
        (folder := self.own / f"incoming-{name}").mkdir(exist_ok=True)
        return folder

    def foreign(self, files: Versions) -> list[str]:
        """Returns those of the files in whose place there is one that was written here."""
        return [name for name in files if self._exists(name) and not self._version(name)]

    def lacking(self, files: Versions) -> list[str]:
        """Returns the files that are to be transferred."""
        kept = set(self.foreign(files))
        return [name for name in files if name not in kept and self._version(name) != files[name]]

    def take(self, files: Versions, incoming: Path, may_go: Callable[[str], bool]) -> None:
        """Puts the files that have arrived in place, and deletes earlier ones that `may_go`."""
        for name in [name for name in self._ledger if name not in files and may_go(name)]:
            if self._version(name):
                (self.path / name).unlink()
                with suppress(OSError):  # an empty folder could still be imported
                    (self.path / name).parent.rmdir()
            del self._ledger[name]
        arrived = [name for name in self.lacking(files) if (incoming / name).is_file()]
        for name in arrived:  # both versions are listed, in case this is interrupted
            now = {stamp(self.path / name): old} if (old := self._version(name)) else {}
            self._ledger[name] = now | {stamp(incoming / name): files[name]}
        write_text(self.own / "ledger.json", json.dumps(self._ledger))
        for name in arrived:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (incoming / name).replace(self.path / name)
        shutil.rmtree(incoming)

    def _exists(self, name: str) -> bool:
        return (self.path / name).exists() or (self.path / name).is_symlink()

    def _version(self, name: str) -> str | None:
        try:
            return self._ledger.get(name, {}).get(stamp(self.path / name))
        except OSError:
            return None


def stamp(file: Path) -> str:
    """Returns a text that a rename keeps, and an edit changes."""
    status = file.lstat()
    return f"{status.st_size}:{status.st_mtime_ns}"
