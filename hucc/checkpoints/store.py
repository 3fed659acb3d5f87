"""A run's checkpoints: one file each, which names the replay chunks that go with it."""

import contextlib
import functools
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hucc import _native
from hucc.checkpoints.replay_archive import ReplayArchive, files_of
from hucc.core.array_files import read_state, write_state
from hucc.core.damaged_files import DamagedFileError, verify
from hucc.core.errors import HuccError
from hucc_launch.interface import (
    PARTIAL_SUFFIX,
    checkpoint_files,
    delete,
    newest_checkpoint,
    replay_folder,
)

log = logging.getLogger(__name__)

FORMAT = 1
# Only so many of the newest checkpoints keep their replay, which is far larger than they are.
_WITH_REPLAY = 2


def read_checkpoint(path: Path, *keys: str) -> dict[str, Any]:
    """The whole checkpoint, or only these of its top keys."""
    if (version := read_state(path, "format")["format"]) > FORMAT:
        raise HuccError(f"{path} has format {version}, newer than {FORMAT}. Upgrade hucc.")
    return read_state(path, *keys)


def read_newest_sound(run_dir: Path, *keys: str) -> dict[str, Any]:
    """For a reader, which changes nothing."""
    if not (paths := checkpoint_files(run_dir)):
        lack = "has no checkpoint" if run_dir.exists() else "does not exist"
        raise HuccError(f"{run_dir} {lack}. Name a run folder: it holds checkpoints/.")
    for path in reversed(paths):
        try:
            return read_checkpoint(path, *keys)
        except DamagedFileError as error:
            log.warning("%s Passing over it.", error)
    raise DamagedFileError(f"{run_dir} has no sound checkpoint. Restore one from a copy.")


def choose_checkpoint(run_dir: Path) -> Path | None:
    """For a run's owner. Sets aside what is damaged, and returns the checkpoint to resume from: the
    newest that is whole with its replay, or else the newest that is whole without."""
    paths, faults = checkpoint_files(run_dir), []
    chosen = without_replay = None
    check = functools.cache(verify)  # checkpoints share most of their chunks
    for path in reversed(paths):
        try:
            check(path)
            # Whole, as a damaged directory hides entries from the checksums.
            chunks = _chunks(run_dir, read_checkpoint(path)["replay_rings"])
            if without_replay and not chunks:  # going back would gain nothing
                break
            without_replay = without_replay or path
            for chunk in chunks:
                check(chunk)
        except DamagedFileError as error:
            faults.append(str(error))
        else:
            chosen = path
            break
    if not faults:
        return chosen
    if not (target := chosen or without_replay):
        raise DamagedFileError(
            f"{faults[0]} The run has no sound checkpoint. Restore one from a copy, or move "
            f"{run_dir} away to start again."
        )
    unusable = [path for path in paths if path > target] + [replay_folder(run_dir)] * (not chosen)
    for path in unusable:
        _set_aside(path)
    back = f"step {int(target.stem):,}" + ", without the replay" * (not chosen)
    log.warning("%s Falling back to %s. What is damaged is kept as *.damaged.", faults[0], back)
    return target


def _chunks(run_dir: Path, rings: dict[str, Any]) -> list[Path]:
    """None, if they have all been cleaned away."""
    paths = [replay_folder(run_dir) / name for name in sorted(files_of(rings))]
    return paths if any(path.exists() for path in paths) else []


class Checkpoints:
    def __init__(
        self, run_dir: Path, replays: Mapping[str, _native.Replay], keep: int | None = 2
    ) -> None:
        self._run_dir, self._keep = run_dir, keep
        self._archive = ReplayArchive(replays, replay_folder(run_dir))
        self._kept_by = functools.cache(lambda path: read_state(path, "keep")["keep"])

    def open(self) -> dict[str, Any] | None:
        """Refills the replay from the newest checkpoint, if there is one, and returns the rest."""
        state = None
        (self._run_dir / "checkpoints").mkdir(exist_ok=True)
        if path := newest_checkpoint(self._run_dir):
            state = read_checkpoint(path)
            rings = state["replay_rings"]
            if state["replay"] and (not files_of(rings) or _chunks(self._run_dir, rings)):
                self._archive.restore(state["replay"], rings)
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
        try:
            choose_checkpoint(self._run_dir)
        except DamagedFileError:
            log.warning("This rank has no sound checkpoint, so it takes the first rank's.")
            _set_aside(self._run_dir / "checkpoints")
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
        """Leaves no replay."""
        self._archive.close()
        self._write(step, state | {"replay": None, "replay_rings": {}})
        if replay_folder(self._run_dir).exists():
            delete(replay_folder(self._run_dir))
        self._prune()

    def close(self) -> None:
        self._archive.close()

    def _write(self, step: int, state: dict[str, Any]) -> None:
        """The rename of this one file commits it all."""
        path = self._run_dir / "checkpoints" / f"{step:015d}.npz"
        write_state(path, {"format": FORMAT, "step": step, "keep": self._keep} | state)

    def _prune(self) -> None:
        """What an earlier attempt was told to keep, a smaller setting doesn't delete."""
        paths = checkpoint_files(self._run_dir)
        for path in self._run_dir.glob(f"checkpoints/.*{PARTIAL_SUFFIX}"):
            path.unlink()
        for newer, path in enumerate(reversed(paths)):
            with contextlib.suppress(HuccError):
                is_spare = self._keep is not None and newer >= self._keep
                if is_spare and newer >= (self._kept_by(path) or math.inf):
                    path.unlink()
        needed: set[str] = set()
        for path in checkpoint_files(self._run_dir)[-_WITH_REPLAY:]:
            try:
                needed |= files_of(read_state(path, "replay_rings")["replay_rings"])
            except DamagedFileError:
                continue
            except HuccError:  # unreadable for now, so any chunk may be its
                return
        self._archive.keep_only(needed)


def _set_aside(path: Path) -> None:
    if (target := path.with_name(f"{path.name}.damaged")).exists():
        delete(target)
    path.rename(target)
