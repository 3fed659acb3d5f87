"""Where a run's checkpoints are, and what a finished run can do without."""

import shutil
import zipfile
from pathlib import Path


def checkpoint_files(run_dir: Path) -> list[Path]:
    """The oldest first."""
    return sorted(path for path in run_dir.glob("checkpoints/*.npz") if path.stem.isdigit())


def newest_checkpoint(run_dir: Path) -> Path | None:
    return max(checkpoint_files(run_dir), default=None)


def replay_folder(run_dir: Path) -> Path:
    return run_dir / "checkpoints" / "replay"


def rank_folder(run_dir: Path, rank: int) -> Path:
    """Where a learner keeps its checkpoints and its log."""
    return run_dir / "ranks" / str(rank) if rank else run_dir


def spare_paths(run_dir: Path) -> list[Path]:
    """The replay, and the checkpoints before the newest sound one. The run can still be scored,
    and continued after a new warm-up."""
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
    # Renamed first: a folder that is there is taken to be whole.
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
