"""The config that a report puts first, as overrides for another command."""

from collections.abc import Mapping
from pathlib import Path

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import is_seed, is_task, is_under, key_of
from hucc_launch.common.text import PROGRAM, counted, printable
from hucc_launch.results.report import Report, scoring_for
from hucc_launch.results.sweep_view import Config, SweepView
from hucc_launch.results.verdicts import Claim
from hucc_launch.search.keys import refuse


def winners_of(folders: object, given: Mapping[str, set[str]]) -> dict[str, list[str]]:
    """Returns the overrides of each winner that hydra.sweeper.winners names.

    `given` has each key that the race's command sets, with its values if it lists several.
    """
    if not (isinstance(folders, Mapping) and len(folders) > 1):
        refuse("winners", "should name two sweeps or more, as in '...winners={A:DIR,B:DIR}'.")
    found = {}
    for name, folder in folders.items():
        try:
            view = SweepView(Path(str(folder)).expanduser())
            view.refresh()
            report = Report(view, scoring_for(view, None, None))
            found[str(name)] = overrides_of(report, config := leader(report))
        except LaunchError as error:
            refuse(f"winners.{name}", str(error))
        for run in config.all_runs:
            if any(run.is_seed(key) and run.seed in values for key, values in given.items()):
                why = f"seed {run.seed} has helped to choose this winner, and would flatter it."
                refuse(f"winners.{name}", f"{why} List seeds that {folder} has not used.")
        tasks = [*view.task_keys, *map(key_of, only_task(report, config))]
        if tasks and not any(key in tasks or is_task(key) for key in given):
            refuse(f"winners.{name}", f"a winner has no task of its own. Set {tasks[0]} too.")
        own = [line for line in found[str(name)] if key_of(line) not in given]
        said = f"{name} is {' '.join(own) or 'the default config'}"
        if replaced := [line for line in found[str(name)] if line not in own]:
            said += f", and this command replaces its {' '.join(replaced)}"
        print(printable(said))
    return found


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


def only_task(report: Report, config: Config) -> list[str]:
    """Returns the overrides that choose the task, if the sweep has only one.

    Beside env.id=ID, env=gym is a setting that the next task needs too.
    """
    if report.view.task_keys or report.view.suite:
        return []
    lines = [line for line in config.all_runs[0].record.overrides if is_task(key_of(line))]
    keys = [key for key in map(key_of, lines) if key not in config.shared]
    own = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    return [line for line in lines if key_of(line) in own]


def overrides_of(report: Report, config: Config) -> list[str]:
    """Returns a config's overrides, without those of seeds, of tasks and of Hydra itself.

    A budget that differs between the tasks belongs to them.
    """
    view, record = report.view, config.all_runs[0].record
    last = {key_of(line): line for line in record.overrides}
    tasks = {*view.task_keys, *map(key_of, only_task(report, config))}
    tasks |= view.suite.varied_keys if view.suite else set()
    budgets = [c.all_runs[0].record.budget for c in view.configs if c.number == config.number]
    tasks |= {key for key, own in record.budget.items() if any(b.get(key) != own for b in budgets)}
    return [
        line
        for key, line in last.items()
        if not (key in tasks or is_seed(key, record.seed_keys))
        and not is_under(key.replace("/", "."), ["hydra"])
    ]
