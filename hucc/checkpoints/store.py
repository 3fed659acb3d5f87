"""A run's checkpoints. Each is one file, which lists the replay chunks that belong to it."""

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
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import PARTIAL_SUFFIX
from hucc_launch.common.secrets import Secrets, restored
from hucc_launch.folders.checkpoints import (
    checkpoint_files,
    delete,
    newest_checkpoint,
    replay_folder,
    written_by_hucc,
)
from hucc_launch.folders.run_folder import RunFolder

log = logging.getLogger(__name__)

FORMAT = 1
# How many of the newest checkpoints keep their replay, which is far larger than a checkpoint.
_CHECKPOINTS_WITH_REPLAY = 2


def read_checkpoint(path: Path, *keys: str) -> dict[str, Any]:
    """Returns the whole checkpoint, or only the given top-level keys.

    Its config gets back the values from the environment. If it has any, "secrets" names them.
    """
    if (version := read_state(path, "format")["format"]) > FORMAT:
        raise HuccError(f"{path} has format {version}, newer than {FORMAT}. Upgrade hucc.")
    state = read_state(path, *keys, edits={}, model_attributes={}, device=None, dataset=None)
    if "config" in state:
        paths = [tuple(each) for each in state["config"].pop("secrets", [])]
        state["config"], secrets = restored(state["config"], paths, _secrets_beside(path))
        if secrets:
            state["secrets"] = secrets
    return state


def _secrets_beside(checkpoint: Path) -> Secrets:
    folder = checkpoint.resolve().parent.parent
    with contextlib.suppress(LaunchError, OSError):  # its run's other files may be damaged
        return RunFolder(folder.parents[1] if folder.parent.name == "ranks" else folder).secrets()
    return Secrets()


def read_newest_intact(run_dir: Path, *keys: str) -> dict[str, Any]:
    """Reads the run's newest undamaged checkpoint, without changing any file."""
    if not (paths := checkpoint_files(run_dir)):
        lack = "has no checkpoint" if run_dir.exists() else "does not exist"
        raise HuccError(f"{run_dir} {lack}. Pass a run folder, which contains checkpoints/.")
    for path in reversed(paths):
        try:
            return read_checkpoint(path, *keys)
        except DamagedFileError as error:
            log.warning("%s Skipping it.", error)
    raise DamagedFileError(f"{run_dir} has no intact checkpoint. Restore one from a backup.")


def choose_checkpoint(run_dir: Path) -> Path | None:
    """Returns the checkpoint to resume from, or None if the run has no checkpoints.

    The choice is the newest intact checkpoint whose replay is also intact, or else the newest
    intact checkpoint without its replay. Unusable files are renamed to *.damaged, so only the
    process that owns the run may call this.

    Raises:
        DamagedFileError: Every checkpoint is damaged.
    """
    paths, faults = checkpoint_files(run_dir), []
    chosen = without_replay = None
    check = functools.cache(verify)  # checkpoints share most of their chunks
    for path in reversed(paths):
        try:
            check(path)
            # Read every key, because a damaged zip directory hides entries from the checksums.
            chunks = _chunks(run_dir, read_checkpoint(path)["replay_rings"])
            if without_replay and not chunks:  # an older checkpoint with no replay is no better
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
            f"{faults[0]} The run has no intact checkpoint. Restore one from a backup, or move "
            f"{run_dir} away to start again."
        )
    for path in paths[paths.index(target) + 1 :]:
        _set_aside(path)
    back = f"step {int(target.stem):,}"
    if not chosen:
        _set_aside(replay_folder(run_dir))
        back += ", without the replay"
    log.warning("%s Falling back to %s. Unusable files are kept as *.damaged.", faults[0], back)
    return target


def _chunks(run_dir: Path, rings: dict[str, Any]) -> list[Path]:
    """Returns the paths of a checkpoint's replay chunks, or [] if all of them have been deleted."""
    paths = [replay_folder(run_dir) / name for name in sorted(files_of(rings))]
    return paths if any(path.exists() for path in paths) else []


class Checkpoints:
    """Saves, restores and prunes the checkpoints and replay files of one rank.

    Attributes:
        has_restored_replay: Whether `open` has found a replay to restore.
    """

    def __init__(
        self, run_dir: Path, replays: Mapping[str, _native.Replay], keep: int | None = 2
    ) -> None:
        self._run_dir, self._keep, self._has_replay = run_dir, keep, bool(replays)
        self._archive = ReplayArchive(replays, replay_folder(run_dir))
        self._saved_keep = functools.cache(lambda path: read_state(path, "keep")["keep"])
        self.has_restored_replay = False

    def open(self) -> dict[str, Any] | None:
        """Restores the replay from the newest checkpoint, and returns that checkpoint or None."""
        state = None
        (self._run_dir / "checkpoints").mkdir(exist_ok=True)
        if path := newest_checkpoint(self._run_dir):
            state = read_checkpoint(path)
            rings = state["replay_rings"]
            if state["replay"] and (not files_of(rings) or _chunks(self._run_dir, rings)):
                self._archive.restore(state["replay"], rings)
                self.has_restored_replay = True
            elif self._has_replay:
                log.info("The replay was not kept, so any further training warms up again.")
                state["actors"]["actors"] = []  # their unfinished items refer to the lost replay
        self._prune()
        self._archive.start()
        return state

    def open_with(self, first: Path | None, rank: int) -> dict[str, Any] | None:
        """Like `open`, for a rank other than the first. `first` is the first rank's checkpoint.

        The first rank writes its checkpoint last, so that file determines where the run resumes. If
        this rank's checkpoint was saved at a different point in training, only its replay is used,
        and the remaining state comes from `first`.
        """
        for path in checkpoint_files(self._run_dir):
            if first is None or path.name > first.name:
                path.unlink()
        try:
            choose_checkpoint(self._run_dir)
        except DamagedFileError:
            log.warning("This rank has no intact checkpoint, so it resumes from the first rank's.")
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
        # The rings get a separate key, so that pruning can read them without the priorities.
        replay, rings = self._archive.save()
        self._write(step, state | {"replay": replay, "replay_rings": rings})
        self._prune()

    def save_last(self, step: int, state: dict[str, Any]) -> None:
        """Saves a final checkpoint without the replay, and deletes the replay's files."""
        self._archive.close()
        self._write(step, state | {"replay": None, "replay_rings": {}})
        if replay_folder(self._run_dir).exists():
            delete(replay_folder(self._run_dir))
        self._prune()

    def close(self) -> None:
        self._archive.close()

    def path_of(self, step: int) -> Path:
        return self._run_dir / "checkpoints" / f"{step:015d}.npz"

    def _write(self, step: int, state: dict[str, Any]) -> None:
        """Writes the checkpoint file. Its atomic rename also commits the replay chunks it lists."""
        write_state(
            self.path_of(step), {"format": FORMAT, "step": step, "keep": self._keep} | state
        )

    def _prune(self) -> None:
        """Deletes old checkpoints, partial files, and replay chunks that are not needed.

        Each checkpoint records the `keep` setting that it was saved with. Resuming with a smaller
        setting does not delete checkpoints that the earlier setting would have kept.
        """
        paths = checkpoint_files(self._run_dir)
        for path in written_by_hucc(self._run_dir / "checkpoints"):
            if path.suffix == PARTIAL_SUFFIX:
                path.unlink()
        for newer, path in enumerate(reversed(paths)):
            with contextlib.suppress(HuccError):
                is_spare = self._keep is not None and newer >= self._keep
                if is_spare and newer >= (self._saved_keep(path) or math.inf):
                    path.unlink()
        needed: set[str] = set()
        for path in checkpoint_files(self._run_dir)[-_CHECKPOINTS_WITH_REPLAY:]:
            try:
                needed |= files_of(read_state(path, "replay_rings")["replay_rings"])
            except DamagedFileError:
                continue
            except HuccError:  # temporarily unreadable, and it might need any of the chunks
                return
        self._archive.keep_only(needed)


def _set_aside(path: Path) -> None:
    if (target := path.with_name(f"{path.name}.damaged")).exists():
        delete(target)
    while target.exists():  # a folder stays if it has a user's files
        target = target.with_name(f"{target.name}.damaged")
    path.rename(target)
