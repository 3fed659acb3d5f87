"""What the commands that take a sweep's or a run's folder share."""

from collections.abc import Sequence
from pathlib import Path

from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.folders.sweep_folder import Sweep


def one_run(folder: Path) -> RunFolder:
    first, *others = find_runs(folder)
    if others:
        raise LaunchError(
            f"{folder} holds {len(others) + 1:,} runs. Name one, such as {first.path}."
        )
    return first


def by_sweep(runs: Sequence[RunFolder]) -> list[tuple[Sweep, list[RunFolder]]]:
    """The runs that our launcher submitted."""
    sweeps: dict[Path, list[RunFolder]] = {}
    for run in runs:
        sweeps.setdefault(run.path.parent, []).append(run)
    if ours := [(Sweep(path), some) for path, some in sweeps.items() if Sweep(path).arrays()]:
        return ours
    runs[0].record()  # refuses a newer format, which may keep its jobs elsewhere
    raise LaunchError(
        f"{runs[0].path} was not started by hydra/launcher=local or slurm. Stop it with Ctrl-C or "
        f"scancel, and resume it with: hucc train hydra.run.dir={runs[0].path}"
    )
