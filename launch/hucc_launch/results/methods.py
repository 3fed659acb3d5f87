"""Named methods, each of which is represented by one config on each task."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.text import counted, listed, printable, shown
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.results.ranking import Ranking
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.selection import with_settings
from hucc_launch.results.suites import rank_tasks
from hucc_launch.results.sweep_view import Config, SweepView

_ON_A_HOST = re.compile(r"[\w.@-]+:")
_NOT_WORDS = ("null", "true", "false")


class Source(NamedTuple):
    """An argument of the form [NAME=]DIR[::KEY=VALUE]..."""

    name: str | None
    folder: str
    conditions: Sequence[str] = ()

    @classmethod
    def parse(cls, argument: str) -> "Source":
        """Names and folders may hold = too, so this takes the first reading whose folder exists."""
        splits = [(argument[: m.start()], argument[m.end() :]) for m in re.finditer("=", argument)]
        readings = []
        for name, rest in [(None, argument), *splits]:
            folder, *conditions = rest.split("::")
            if folder and "::" not in (name or ""):
                readings += [cls(name, rest), cls(name, folder, conditions)]
        likely = [each for each in readings if "::" not in each.folder]
        found = [each for each in readings if Path(each.folder).is_dir()]
        found += [each for each in likely if _ON_A_HOST.match(each.folder)]
        found += [each for each in likely if each.name]  # for the error about its folder
        source = next(iter(found + likely), cls(None, argument))
        if source.name is not None and not source.name.strip():
            raise LaunchError(f"{argument}: the name is empty. Write NAME=DIR.")
        return source


class Methods(NamedTuple):
    key: str  # the heading of the names: the key whose values they are, or "name"
    runs: Mapping[str, Sequence[Run]]  # by name

    @classmethod
    def named(cls, view: SweepView, sources: Sequence[Source]) -> "Methods":
        """Takes a source for each of the view's folders.

        The runs of one without a name are called as in their race, or else as it was typed.
        """
        names: dict[Path, str] = {}
        for source, folder in zip(sources, view.folders, strict=True):
            paths = {run.path for run in find_runs(folder)}
            statuses = [run.status for run in view.runs if run.path in paths]
            typed = "::".join([source.folder, *source.conditions])
            if not (chosen := with_settings(statuses, source.conditions)):
                raise LaunchError(f"{typed}: no run in that folder has these settings.")
            for path in (status.folder.path for status in chosen):
                name = source.name or view.race_names.get(path, typed)
                if names.setdefault(path, name) != name:
                    raise LaunchError(
                        f"{names[path]} and {name} both have the run {path}. To name one config of "
                        "a folder, write NAME=DIR::KEY=VALUE."
                    )
        runs: dict[str, list[Run]] = {name: [] for name in names.values()}
        for run in (each for each in view.runs if each.path in names):
            runs[names[run.path]].append(run)
        return cls("name", runs)

    @classmethod
    def by(cls, view: SweepView, key: str) -> "Methods":
        known = {each for run in view.runs for each in (*run.overrides, *run.settings)}
        if key not in known and f"{key}.kind" not in known:
            raise LaunchError(f"--by: no run has the key {key}. {suggest(key, known)}")
        if key in view.task_keys:
            raise LaunchError(f"--by: {key} chooses the task. If it does not, add --task none.")
        runs: dict[str, list[Run]] = {}
        for run in view.runs:
            runs.setdefault(shown(run.value_of(key)), []).append(run)
        return cls(key, runs)

    def represent(self, view: SweepView, scoring: Scoring) -> list[str]:
        """Leaves the view with a config for each method and task, and says which those are."""
        values = {run: config.values for config in view.configs for run in config.all_runs}
        configs, notes = [], []
        for number, (name, runs) in enumerate(self.runs.items()):
            is_clear = self.key == "name" or (name[:1].isalpha() and name not in _NOT_WORDS)
            label = printable(name if is_clear else f"{self.key}={name}")
            own, described = view.part(runs), dict[str, list[str]]()
            winners = _winners(own, scoring)
            short = f"{label} (not confirmed)" if any(each.doubt for each in winners) else label
            for winner, taken, doubt in winners:
                config = Config(values[taken[0]], taken, task=winner.task, number=number, name=name)
                config.shared, config.label, config.short_label = {self.key: name}, label, short
                config.doubt = doubt and f"{label} {doubt}"
                config.awaited = [run for run in runs if not run.state.is_final]
                configs.append(config)
                if len(own.tasks[winner.task]) > 1 or winner.fresh:
                    seeds = "the seeds that chose it" if doubt else "fresh seeds"
                    what = f"{winner.label}, on" if winner.shared else "scored on"
                    described.setdefault(f"{what} {seeds}", []).append(winner.task or "")
            for text, tasks in described.items():
                where = f" on {listed(tasks)}" if len(tasks) < len(own.tasks) else ""
                notes.append(f"{label}{where} is {text}.")
        view.configs, view.legend_title = configs, ""
        return notes


class _Winner(NamedTuple):
    config: Config
    runs: list[Run]  # those that are reported
    doubt: str = ""  # why their scores are too good, if they are


def _winners(view: SweepView, scoring: Scoring) -> list[_Winner]:
    """Returns one method's winner on each of its tasks.

    That is the winner by its sweep's own objective, whichever score is reported.
    """
    metric, maximize = view.objective
    objective = Scoring(metric, scoring.maximize if metric == scoring.metric else maximize)
    has_objective = any(run.record.objective for run in view.runs)
    rankings, overall, _ = rank_tasks(view, objective if has_objective else scoring, None)
    places = {}
    if overall and (view.suite or _have_same_finalists(rankings)):
        places = {row.config.number: place for place, row in enumerate(overall.rows)}
    winners = []
    for ranking in rankings:
        configs = [each.config for each in ranking.results]
        rivals = [each.config for each in ranking.confirmed] or configs
        best = min(rivals, key=lambda config: places.get(config.number, 0))
        if ranking.confirmed:
            winners.append(_Winner(best, best.fresh + _later_runs(best, configs)))
            continue
        doubt = ""
        if len(configs) > 1:
            keys = [k for k in best.shared if any(c.shared[k] != best.shared[k] for c in configs)]
            doubt = f"has {counted(len(configs), 'config')}, which differ in {listed(keys)}"
        winners.append(_Winner(best, best.runs or best.fresh, doubt))
    return winners


def _have_same_finalists(rankings: Sequence[Ranking]) -> bool:
    """Whether the same sweeps have compared the same configs on every task."""
    finalists = (
        frozenset((each.config.number, each.config.all_runs[0].path.parent) for each in r.finalists)
        for r in rankings
    )
    return len(set(finalists)) == 1


def _later_runs(winner: Config, configs: Sequence[Config]) -> list[Run]:
    """Returns its runs in folders where it had no rival, whose seeds did not choose it either."""
    rivals = [run for config in configs if config is not winner for run in config.all_runs]
    tuned = {run.path.parent for run in (*rivals, *winner.fresh)}
    seeds = {run.seed for run in winner.fresh}
    return [run for run in winner.runs if run.path.parent not in tuned and run.seed not in seeds]
