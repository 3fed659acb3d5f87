"""The locations of a run's checkpoints, and which of them a finished run does not need.

Users and other apps keep files in checkpoints/ too, and those are never deleted.
"""

import json
import re
import zipfile
from pathlib import Path

from hucc_launch.common.files import PARTIAL_SUFFIX

_CHECKPOINT = r"\d{15}\.npz"
_CHUNK = r"(.+\.)?(items|steps)-\d{15}-[0-9a-f]{8}\.npz"
_PARTIAL = rf"\..+\.npz\.[0-9a-f]{{8}}{re.escape(PARTIAL_SUFFIX)}"
_DAMAGED = rf"{_CHECKPOINT}(\.damaged)+"
_REPLAY_FOLDER = r"replay(\.damaged)*(\.deleted)?"


def checkpoint_files(run_dir: Path) -> list[Path]:
    """Returns the run's checkpoints, oldest first."""
    return _named(run_dir / "checkpoints", _CHECKPOINT)


def newest_checkpoint(run_dir: Path) -> Path | None:
    return max(checkpoint_files(run_dir), default=None)


def replay_folder(run_dir: Path) -> Path:
    return run_dir / "checkpoints" / "replay"


def rank_folder(run_dir: Path, rank: int) -> Path:
    """Returns the folder in which a rank keeps its checkpoints and its log."""
    return run_dir / "ranks" / str(rank) if rank else run_dir


def written_by_hucc(folder: Path) -> list[Path]:
    """Returns the checkpoints, replay chunks and unfinished files in a folder of a hucc run."""
    return _named(folder, "|".join([_CHECKPOINT, _CHUNK, _PARTIAL, _DAMAGED]))


def spare_paths(run_dir: Path) -> list[Path]:
    """Returns a hucc run's replay folders, and its checkpoints older than the newest intact one.

    Without these, the run can still be evaluated, and continued after a new warm-up.
    """
    folder = run_dir / "checkpoints"
    checkpoints = [path for path in checkpoint_files(run_dir) if _has_its_manifest(path)]
    older = checkpoints.copy()
    while older:
        newest = older.pop()
        if older and _passes_checksums(newest):
            break
    replays = [path for path in _named(folder, _REPLAY_FOLDER) if written_by_hucc(path)]
    # With no checkpoint left, a damaged one may be all that there is of the weights.
    damaged = _named(folder, _DAMAGED) if checkpoints else []
    others = (path for rank in _named(run_dir / "ranks", r"\d+") for path in spare_paths(rank))
    return [*replays, *damaged, *older, *others]


def delete(path: Path) -> None:
    """Deletes a file, or what hucc wrote in a folder. The folder goes too if nothing is left."""
    if not path.is_dir():
        path.unlink()
        return
    # Rename first, because readers assume that a folder with any chunks has all of them.
    aside = path.with_name(f"{path.name.removesuffix('.deleted')}.deleted")
    folder = path if aside.exists() else path.rename(aside)
    for file in written_by_hucc(folder):
        file.unlink()
    for inner in filter(Path.is_dir, _named(folder, _REPLAY_FOLDER)):
        delete(inner)
    if folder.is_symlink() or any(folder.iterdir()):
        folder.rename(path)
    else:
        folder.rmdir()


def _named(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name))


def _has_its_manifest(checkpoint: Path) -> bool:
    """Whether the file says that it is hucc's checkpoint of the step in its name."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            manifest = json.loads(archive.read("manifest.json"))
        return "replay_rings" in manifest and manifest["step"] == int(checkpoint.stem)
    except Exception:  # what zipfile raises depends on which byte is wrong
        return False


def _passes_checksums(checkpoint: Path) -> bool:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except Exception:
        return False
