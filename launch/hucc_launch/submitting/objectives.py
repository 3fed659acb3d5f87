"""The metric that a command ranks its runs by, which also applies to those that have ended."""

import copy
import pickle
from collections.abc import Sequence

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import counted
from hucc_launch.folders.metrics import RESULT, last_row, log_result
from hucc_launch.folders.record import State
from hucc_launch.planning.planned_run import PlannedRun


def objective_notes(run: PlannedRun) -> list[str]:
    metric, maximize = run.options.metric, run.options.maximize
    if not metric and maximize is False and run.rules.declares_objective:
        return ["Without hydra.launcher.metric, the app's own metric and direction apply."]
    if run.objective and not metric:
        return [
            f"The search looks for the {'highest' if maximize else 'lowest'} value that the task "
            f"returns, and logs it as `{RESULT}`. To change that, set hydra.launcher.metric."
        ]
    return []


def rescore(runs: Sequence[PlannedRun]) -> str | None:
    """Gives the command's earlier runs its objective and seed keys.

    Returns a note if that has changed any run's objective.
    """
    records = [(run, run.existing.record) for run in runs if run.existing]
    stale = [run for run, record in records if run.objective not in (None, record.objective)]
    differs = "hydra.launcher.metric: this command's metric or direction differs from"
    for run in stale:
        is_member = run.proposal and run.proposal.lineage
        if is_member or (run.existing and run.existing.record.pruning):
            raise LaunchError(
                f"{differs} the one by which {run.folder.path} was compared with others. Choose a "
                "new hydra.sweep.dir, or use `report --metric` to rank the runs as they are."
            )
        if run.folder.is_owned:
            raise LaunchError(
                f"{differs} that of {run.folder.path}, which is running. Cancel the sweep first, "
                "or let it end."
            )
    for run, before in records:
        run.write_scoring(after := copy.copy(before))
        is_damaged = not before.job and after.objective == before.objective
        if after == before or is_damaged or (folder := run.folder).is_owned:
            continue
        with folder.owned(), folder.editing() as record:
            run.write_scoring(record)
            has_returned = record.state is State.DONE and folder.result.exists()
            is_by_result = run.objective and run.objective.metric == RESULT
            if is_by_result and has_returned and not last_row(folder.path, RESULT):
                log_result(folder.path, pickle.loads(folder.result.read_bytes()))
    if not stale:
        return None
    return f"This command's metric and direction now apply to {counted(len(stale), 'earlier run')}."
