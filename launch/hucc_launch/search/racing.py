"""Adds seeds in groups, and drops each config once it is known to be worse."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.text import counted
from hucc_launch.folders.record import Proposal, Stage, State
from hucc_launch.options import Options
from hucc_launch.search.definition import Search, SearchEnding, SearchFolder, searches_in
from hucc_launch.search.failures import all_failed
from hucc_launch.search.finalists import finalists
from hucc_launch.search.history import History
from hucc_launch.search.keys import SweeperKeys, refuse
from hucc_launch.search.strategy import Method

if TYPE_CHECKING:
    from hucc_launch.search.contest import Contest


def contest_of(folder: SearchFolder, search: Search, history: History) -> "Contest | None":
    """Returns a search's race, once that has two configs or more."""
    if not search.race:
        return None
    from hucc_launch.search.contest import Contest  # no other search needs NumPy

    if search.race.stage is Stage.TRIAL:
        numbers = {config: number for number, config in enumerate(search.race.configs)}
    else:
        trials = history.trials(Stage.TRIAL)
        if not history.trials(Stage.CONFIRMATION) and any(t.state is State.RUNNING for t in trials):
            return None
        numbers = {
            each.config: each.number for each in finalists(folder.sweep, trials, search.space)
        }
    return Contest(search, history, search.race.stage, numbers) if len(numbers) > 1 else None


def names_of_runs(sweep: Path) -> dict[str, str]:
    """Returns the name of each run's config by the run's id, if winners race in this folder."""
    for folder in searches_in([sweep]):
        if (race := (search := folder.read()).race) and race.names:
            history, names = History(), dict(zip(race.configs, race.names, strict=True))
            history.refresh(folder.sweep, search)
            runs = sorted(history.runs.values(), key=lambda run: run.proposal.trial)
            return {run.id: names[run.proposal.config] for run in runs}
    return {}


class Race(Method):
    """The command lists all of the configs, as in a grid, and makes their first group of runs."""

    family = "race"

    @classmethod
    def check(cls, keys: SweeperKeys) -> None:
        super().check(keys)
        for key in keys.caps:
            refuse(key, "does not apply to a race. To limit its cost, list fewer seeds.")
        if keys.confirm or keys.confirm_by == "race":
            refuse("confirm", "remove either it or search=race. To race it, set confirm_by=race.")

    def configure(self, keys: SweeperKeys, options: Options, rules: Rules, config: Config) -> None:
        if options.prune:
            refuse("search", "a race compares whole runs. Remove hydra.launcher.prune.")

    def _contest(self, history: History) -> "Contest":
        contest = contest_of(self.folder, self.search, history)
        assert contest
        return contest

    @property
    def trials_at_once(self) -> int:
        """Only one group of each trial's seeds is under way."""
        ends = self._contest(History()).test.ends
        return math.ceil(self.search.samples * ends[0] / ends[-1])

    def propose(self, history: History) -> list[Proposal]:
        return self._contest(history).missing()

    def ending(self, history: History) -> SearchEnding:
        contest = self._contest(history)
        if contest.has_no_score and (
            failed := all_failed(self.folder, history.trials(Stage.TRIAL))
        ):
            return failed
        if not contest.test.is_over:
            return SearchEnding("a group of its seeds is not whole. Repeat its command", False)
        left, seeds = counted(len(contest.left), "config"), contest.test.seeds
        return SearchEnding(f"its race has {left} left after {seeds} seeds")

    def describe(self, seeds: str) -> str:
        ends = ", ".join(map(str, self._contest(History()).test.ends))
        return f"Race, with looks after {ends} seeds: {self.search.samples} configs x up to {seeds}"
