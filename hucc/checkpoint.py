"""A run's checkpoints: one file each, which names the replay chunks that go with it."""

from pathlib import Path
from typing import Any

from hucc import _native
from hucc.errors import HuccError
from hucc.replay.archive import ReplayArchive, files_of
from hucc.storage import DamagedFileError, read_state, write_state
from hucc_launch.files import PARTIAL_SUFFIX

FORMAT = 1
# The one before the newest stays, for a reader that is about to open it.
_KEPT = 2


def newest_checkpoint(run_dir: Path) -> Path | None:
    return max(_checkpoints(run_dir), default=None)


def read_checkpoint(path: Path, *keys: str) -> dict[str, Any]:
    """The whole checkpoint, or only these of its top keys."""
    try:
        if (version := read_state(path, "format")["format"]) > FORMAT:
            raise HuccError(f"{path} has format {version}, newer than {FORMAT}. Upgrade hucc.")
        return read_state(path, *keys)
    except DamagedFileError as error:
        raise DamagedFileError(f"{error} Move it away to use the checkpoint before.") from error


class Checkpoints:
    def __init__(self, run_dir: Path, replay: _native.Replay) -> None:
        self._run_dir = run_dir
        self._archive = ReplayArchive(replay, run_dir / "checkpoints" / "replay")

    def open(self) -> dict[str, Any] | None:
        """Refills the replay from the newest checkpoint, if there is one, and returns the rest."""
        state = None
        if path := newest_checkpoint(self._run_dir):
            state = read_checkpoint(path)
            self._archive.restore(state["replay"] | {"rings": state["replay_rings"]})
        self._prune()
        self._archive.start()
        return state

    def save(self, step: int, state: dict[str, Any]) -> None:
        """The rename of this one file commits it all."""
        replay = self._archive.save()
        rings = replay.pop("rings")  # apart, as pruning reads them and not the priorities
        state = {"format": FORMAT, "step": step, **state, "replay": replay, "replay_rings": rings}
        write_state(self._run_dir / "checkpoints" / f"{step:015d}.npz", state)
        self._prune()

    def close(self) -> None:
        self._archive.close()

    def _prune(self) -> None:
        paths = sorted(_checkpoints(self._run_dir))
        for path in [*paths[:-_KEPT], *self._run_dir.glob(f"checkpoints/.*{PARTIAL_SUFFIX}")]:
            path.unlink()
        needed: set[str] = set()
        for path in paths[-_KEPT:]:
            try:
                needed |= files_of(read_state(path, "replay_rings")["replay_rings"])
            except DamagedFileError:
                continue
        self._archive.keep_only(needed)


def _checkpoints(run_dir: Path) -> list[Path]:
    return [path for path in run_dir.glob("checkpoints/*.npz") if path.stem.isdigit()]
