"""Plans a command's search: takes over the trials that its folder has, and then tops it up."""

import math

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import key_of
from hucc_launch.common.text import shown
from hucc_launch.folders.record import Lines, Proposal, Stage
from hucc_launch.jobs.status import RunStatus
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.planning.planner import Plan, Planner
from hucc_launch.planning.races import check_repeat
from hucc_launch.planning.searches import RequestedSearch
from hucc_launch.planning.top_up import invalid_run_id, planned_outcome, top_up
from hucc_launch.search.definition import FINALISTS
from hucc_launch.search.history import History, outcome_of
from hucc_launch.search.space import value_in


class SearchPlan:
    """`plan` has the runs to submit, with all earlier runs of the search."""

    def __init__(self, requested: RequestedSearch, planner: Planner) -> None:
        self.method, self._request, self._planner = requested.method, requested.request, planner
        search, self.history = self.method.search, History(self.method.search.suite)
        self.history.elapsed_s = self.method.folder.elapsed_s()
        present = sorted(planner.statuses.values(), key=lambda run: run.record.number)
        made = {run.folder.id: run.record.search for run in present if run.record.search}
        confirming = {k: each for k, each in made.items() if each.stage is Stage.CONFIRMATION}
        others = (run.record for run in present if run.folder.id not in confirming)
        requested.choose_fresh_seeds([line for record in others for line in record.overrides])
        planner.check_fresh_seeds(search)

        runs = requested.listed or self._earlier_trials(present)
        runs = runs + self._earlier_confirmations(list(confirming.values()), runs)
        earlier = planner.plan(runs).runs
        notes = check_repeat(self.method.folder, search, earlier)
        for run in earlier:
            self.history.add(planned_outcome(run))
        found = len(self.history.trials(Stage.TRIAL))
        # Another version's workers only finish what they hold, so new ones take their slots.
        old = [run for run in earlier if run.kept_array and not run.kept_array.is_of_this_version]
        room = search.slots - len(self.history.unfinished) + len(old)
        self.added = top_up(self.method, self.history, planner, self._request, room)
        if not runs + self.added.runs:
            why = "".join(f" For one, {run.error}" for run in self.added.invalid[:1])
            raise LaunchError(
                f"The search has no valid config to start with. Check its ranges.{why}"
            )
        if self.history.unfinished:
            self.added.ending = None

        self.plan: Plan = planner.plan(runs + self.added.runs)
        self.plan.notes += notes
        self.plan.headline = requested.describe(found)
        self.plan.later_runs = 0 if self.added.ending else self._later_runs()
        search.earlier = {run_id: run.proposal for run_id, run in self.history.runs.items()}
        own = {run_id for run_id, proposal in made.items() if proposal.name == search.name}
        if search.method != "race" and (left := len(own - self.history.runs.keys())):
            self.plan.notes.append(
                f"{left:,} earlier runs of this search no longer count, because their values, "
                "seeds or other settings differ from this command's. The report still ranks them."
            )
        if ending := self.added.ending:
            self.plan.notes.append(f"The search has nothing more to run: {ending.reason}.")

    def _later_runs(self) -> int:
        """Returns how many runs its workers will add, if no cap stops them and none fails."""
        search, runs = self.method.search, self.history.runs.values()
        if search.rungs:  # each comparison replaces a quarter of the members
            trials = search.samples + len(search.rungs) * max(1, round(search.samples / 4))
        else:
            sizes = (len(key.values) or math.inf for key in search.space)
            trials = int(min(search.samples, math.prod(sizes))) if search.space else search.samples
        fresh = min(FINALISTS, trials) * len(search.fresh_seeds)
        return max(0, trials * len(search.seeds) + fresh - len(runs))

    def _earlier_trials(self, present: list[RunStatus]) -> list[PlannedRun]:
        """Returns the runs of every trial that the folder has, whichever command made it."""
        search, trials = self.method.search, dict[tuple[Proposal, ...], list[PlannedRun]]()
        for status in present:
            config = self._config_of(status)
            proposals = tuple(self.method.adopt(status.folder, status.record, config))
            if proposals and proposals not in trials:
                try:
                    trials[proposals] = self._planner.proposed(search, proposals, self._request)
                except LaunchError:
                    trials[proposals] = []
        self._planner.compare([run for runs in trials.values() for run in runs])
        adopted, number = [], 0
        for proposals, runs in trials.items():
            invalid = self._planner.statuses.get(invalid_run_id(search, proposals[0]))
            if not proposals[0].lineage:
                proposals = tuple(each._replace(trial=number) for each in proposals)
            if not runs and invalid:
                proposal = proposals[0]._replace(token="")
                self.history.add(outcome_of(invalid.folder, proposal, invalid.record))
            elif any(run.existing for run in runs):
                for run, proposal in zip(runs, proposals, strict=True):
                    run.proposal = proposal
                adopted += runs
            else:
                continue  # the earlier run differs in some other setting
            number += 1
        return adopted

    def _config_of(self, run: RunStatus) -> Lines | None:
        """Returns a run's values for the searched keys, or None if one is outside the space."""
        space = self.method.search.space
        texts = {key_of(line): value_in(line) for line in run.record.overrides}
        if any(each.key not in texts for each in space):
            texts = {k: shown(v) for k, v in run.folder.shown_settings(run.record).items()} | texts
        own = [(each, each.matching(texts.get(each.key, ""))) for each in space]
        if any(text is None for _, text in own):
            return None
        return tuple(each.line(str(text)) for each, text in own)

    def _earlier_confirmations(
        self, made: list[Proposal], trials: list[PlannedRun]
    ) -> list[PlannedRun]:
        search = self.method.search
        numbers = {run.proposal.config: run.proposal.trial for run in trials if run.proposal}
        proposals = dict.fromkeys(
            each._replace(trial=numbers[each.config])
            for each in made
            if each.name == search.name
            and each.config in numbers
            and each.seeds in search.fresh_seeds
        )
        runs = self._planner.proposed(search, list(proposals), self._request)
        self._planner.compare(runs)
        return [run for run in runs if run.existing]
