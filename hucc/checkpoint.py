"""A run's checkpoints: one file each, which names the replay chunks that go with it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hucc import _native
from hucc.errors import HuccError
from hucc.replay.archive import ReplayArchive, files_of
from hucc.retention import checkpoint_files, delete, newest_checkpoint, replay_folder, spare_paths
from hucc.storage import DamagedFileError, read_state, write_state
from hucc_launch.files import PARTIAL_SUFFIX

log = logging.getLogger(__name__)

FORMAT = 1
# The one before the newest stays, for a reader that is about to open it.
_KEPT = 2


def read_checkpoint(path: Path, *keys: str) -> dict[str, Any]:
    """The whole checkpoint, or only these of its top keys."""
    try:
        if (version := read_state(path, "format")["format"]) > FORMAT:
            raise HuccError(f"{path} has format {version}, newer than {FORMAT}. Upgrade hucc.")
        return read_state(path, *keys)
    except DamagedFileError as error:
        raise DamagedFileError(f"{error} Move it away to use the checkpoint before.") from error


class Checkpoints:
    def __init__(self, run_dir: Path, replays: Mapping[str, _native.Replay]) -> None:
        self._run_dir = run_dir
        self._archive = ReplayArchive(replays, replay_folder(run_dir))

    def open(self) -> dict[str, Any] | None:
        """Refills the replay from the newest checkpoint, if there is one, and returns the rest."""
        state = None
        if path := newest_checkpoint(self._run_dir):
            state = read_checkpoint(path)
            cleaned = files_of(state["replay_rings"]) and not replay_folder(self._run_dir).exists()
            if state["replay"] and not cleaned:
                self._archive.restore(state["replay"], state["replay_rings"])
            else:
                log.info("The replay was not kept, so any further training warms up again.")
                state["actors"]["actors"] = []  # their half-written items refer to it
        self._prune()
        self._archive.start()
        return state

    def open_with(self, first: Path | None, rank: int) -> dict[str, Any] | None:
        """For a further rank, given the first one's checkpoint. That is written last, and so
        decides: if this rank's own is of another moment, it gives only the replay."""
        for path in checkpoint_files(self._run_dir):
            if first is None or path.name > first.name:
                path.unlink()
        own = self.open()
        if first is None:
            return None
        if own and own["moment"] == read_checkpoint(first, "moment")["moment"]:
            return own
        state = read_checkpoint(first)
        state["actors"] |= {"steps": state["moment"]["steps"][rank], "actors": []}
        return state | {"held": None, "random": None}

    def save(self, step: int, state: dict[str, Any]) -> None:
        replay, rings = self._archive.save()  # apart, as pruning reads them and not the priorities
        self._write(step, state | {"replay": replay, "replay_rings": rings})
        self._prune()

    def save_last(self, step: int, state: dict[str, Any]) -> None:
        """Leaves this one checkpoint, and no replay."""
        self._archive.close()
        self._write(step, state | {"replay": None, "replay_rings": {}})
        for path in spare_paths(self._run_dir):
            delete(path)

    def close(self) -> None:
        self._archive.close()

    def _write(self, step: int, state: dict[str, Any]) -> None:
        """The rename of this one file commits it all."""
        path = self._run_dir / "checkpoints" / f"{step:015d}.npz"
        write_state(path, {"format": FORMAT, "step": step} | state)

    def _prune(self) -> None:
        paths = checkpoint_files(self._run_dir)
        for path in [*paths[:-_KEPT], *self._run_dir.glob(f"checkpoints/.*{PARTIAL_SUFFIX}")]:
            path.unlink()
        needed: set[str] = set()
        for path in paths[-_KEPT:]:
            try:
                needed |= files_of(read_state(path, "replay_rings")["replay_rings"])
            except DamagedFileError:
                continue
        self._archive.keep_only(needed)
