"""The config that a report puts first, as overrides for another command."""

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import is_seed, is_task, is_under, key_of
from hucc_launch.common.text import PROGRAM, counted
from hucc_launch.results.report import Report
from hucc_launch.results.sweep_view import Config
from hucc_launch.results.verdicts import Claim


def leader(report: Report) -> Config:
    """Returns the verdict's winner, or else its leader. Raises LaunchError if it has neither."""
    view, verdict = report.view, report.verdict
    where = ", ".join(map(str, view.folders))
    if any(run.is_member for run in view.runs):
        raise LaunchError(
            f"{where}: a population finds a schedule, which no overrides repeat. "
            f"`{PROGRAM} report` shows it."
        )
    unfinished = sum(not run.state.is_final for run in view.runs)
    if unfinished or verdict.claim is Claim.WAITING:
        why = f"With {counted(unfinished, 'run')} yet to finish, there is no winner."
        raise LaunchError(
            f"{where}: {why if unfinished else verdict.lines[0]} Use `{PROGRAM} wait` first, or "
            "repeat the sweep's command if it was stopped."
        )
    if verdict.leaders:
        return verdict.leaders[0]
    entrants = [each.entrant for each in report.rankings[0].finalists]
    if report.overall and len(report.rankings) > 1:
        entrants = [row.entrant for row in report.overall.rows]
    if len(entrants) == 1 and entrants[0].moments and not entrants[0].standing.is_out:
        return entrants[0].config  # which has no rival
    why = verdict.lines[0] if verdict.lines else "Its only config has failed, or lacks scores."
    raise LaunchError(f"{where}: {why} `{PROGRAM} report` says more.")


def overrides_of(report: Report, config: Config) -> list[str]:
    """Returns a config's overrides, without those of seeds, of tasks and of Hydra itself."""
    view, record = report.view, config.all_runs[0].record
    last = {key_of(line): line for line in record.overrides}
    tasks = {key for key in view.task_keys if key in last}
    if view.suite:
        tasks |= view.suite.varied_keys
    elif not view.task_keys:
        # Beside env.id=ID, env=gym is a setting that the next task needs too.
        named = list(filter(is_task, last))
        tasks = {key for key in named if not any(other.startswith(f"{key}.") for other in named)}
    return [
        line
        for key, line in last.items()
        if not (key in tasks or is_seed(key, record.seed_keys))
        and not is_under(key.replace("/", "."), ["hydra"])
    ]
