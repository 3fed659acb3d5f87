"""The locations of a run's checkpoints, and which of them a finished run does not need."""

import shutil
import zipfile
from pathlib import Path


def checkpoint_files(run_dir: Path) -> list[Path]:
    """Returns the run's checkpoints, oldest first."""
    return sorted(path for path in run_dir.glob("checkpoints/*.npz") if path.stem.isdigit())


def newest_checkpoint(run_dir: Path) -> Path | None:
    return max(checkpoint_files(run_dir), default=None)


def replay_folder(run_dir: Path) -> Path:
    return run_dir / "checkpoints" / "replay"


def rank_folder(run_dir: Path, rank: int) -> Path:
    """Returns the folder in which a rank keeps its checkpoints and its log."""
    return run_dir / "ranks" / str(rank) if rank else run_dir


def spare_paths(run_dir: Path) -> list[Path]:
    """Returns the saved replay, and the checkpoints older than the newest intact one.

    Without these, the run can still be evaluated, and continued after a new warm-up.
    """
    others = (path for folder in run_dir.glob("ranks/*") for path in spare_paths(folder))
    unused = {*run_dir.glob("checkpoints/replay*"), *run_dir.glob("checkpoints/*.damaged")}
    older = checkpoint_files(run_dir)
    while older:
        newest = older.pop()
        if older and _passes_checksums(newest):
            break
    return [*sorted(unused), *older, *others]


def delete(path: Path) -> None:
    if not path.is_dir():
        path.unlink()
        return
    # Rename first, because readers assume that a folder that exists is complete.
    doomed = path.with_suffix(".deleted")
    if doomed != path:
        shutil.rmtree(doomed, ignore_errors=True)
        path.rename(doomed)
    shutil.rmtree(doomed)


def _passes_checksums(checkpoint: Path) -> bool:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except Exception:  # what zipfile raises depends on which byte is wrong
        return False
