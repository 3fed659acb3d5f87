"""Helpers for the commands that take a sweep folder or a run folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import as_override
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.jobs.status import RunStatus
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import SearchFolder, searches_in


def one_run(folder: Path) -> RunFolder:
    first, *others = find_runs(folder)
    if others:
        raise LaunchError(
            f"{folder} holds {len(others) + 1:,} runs. Pass one of them, such as {first.path}."
        )
    return first


def by_sweep(runs: Sequence[RunFolder]) -> list[tuple[Sweep, list[RunFolder]]]:
    """Groups the runs by sweep, leaving out those that this launcher did not submit."""
    sweeps: dict[Path, list[RunFolder]] = {}
    for run in runs:
        sweeps.setdefault(run.path.parent, []).append(run)
    if ours := [(Sweep(path), some) for path, some in sweeps.items() if Sweep(path).arrays()]:
        return ours
    if runs[0].record().job:  # this raises on a newer format
        raise LaunchError(
            f"{runs[0].path.parent} lacks the sweep's hidden .hucc folder, which has its jobs and "
            "code. Copy that too, or repeat the sweep's command with this hydra.sweep.dir."
        )
    raise LaunchError(
        f"{runs[0].path} was not started by hydra/launcher=local or slurm. Stop it with Ctrl-C or "
        "scancel. To resume it, run its program again with "
        + as_override("hydra.run.dir", runs[0].path)
    )


def searches_under(folder: Path, runs: Iterable[RunFolder]) -> list[SearchFolder]:
    """Returns the searches of the sweeps that lie wholly within `folder`."""
    named = folder.resolve()
    return searches_in(run.path.parent for run in runs if run.path != named)


def may_grow(folder: Path, runs: Sequence[RunStatus]) -> bool:
    """Whether a run may be about to get a job, between two stages or a search's two trials."""
    return any(run.needs_job for run in runs) or any(
        not each.ending() for each in searches_under(folder, (run.folder for run in runs))
    )
