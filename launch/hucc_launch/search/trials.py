"""Strategies that try one config after another: grids, random search, and confirmation."""

import itertools
import math
import statistics
from collections.abc import Iterable, Sequence

from hucc_launch.common.text import counted
from hucc_launch.folders.record import Lines, Proposal, Stage, State
from hucc_launch.search.definition import FINALISTS, SearchEnding
from hucc_launch.search.failures import all_failed, streak
from hucc_launch.search.finalists import finalists
from hucc_launch.search.history import History, Trial
from hucc_launch.search.racing import contest_of
from hucc_launch.search.space import distinct_draws
from hucc_launch.search.strategy import Method, Strategy

# Unless told otherwise, a search has about this many trials for each that is under way.
_TRIALS_IN_TURN = 5


class Grid(Method):
    """The command lists all of the trials, and makes them itself."""

    family = "grid"

    def ending(self, history: History) -> SearchEnding:
        trials = history.trials(Stage.TRIAL)
        ended = SearchEnding(f"its {counted(len(trials), 'trial')} have ended")
        return all_failed(self.folder, trials) or ended


class RandomSearch(Method):
    @property
    def trials_at_once(self) -> int:
        return math.ceil(self.search.samples / _TRIALS_IN_TURN)

    def suggestions(self, trials: Sequence[Trial]) -> Iterable[Lines]:
        """Returns the configs to prefer to a random one. The first that is new is taken."""
        return ()

    def propose(self, history: History) -> list[Proposal]:
        search, trials = self.search, history.trials(Stage.TRIAL)
        for trial in trials:
            lacks_seeds = len(trial.runs) < len(search.seeds) and trial.state is not State.CANCELLED
            if lacks_seeds and trial.config not in history.rejected:
                return search.proposals(Stage.TRIAL, trial.number, trial.config)
        own = (run for run in history.runs.values() if run.proposal.token == search.token)
        is_confirming = any(run.proposal.stage is Stage.CONFIRMATION for run in own)
        if is_confirming or self._reason_to_stop(history, trials):
            return []
        seen = history.rejected | {trial.config for trial in trials}
        drawn = distinct_draws(search.space, search.seed)
        number = max((trial.number for trial in trials), default=-1) + 1
        for config in itertools.chain(self.suggestions(trials), drawn):
            if config not in seen:
                return search.proposals(Stage.TRIAL, number, config)
        return []

    def ending(self, history: History) -> SearchEnding:
        trials = history.trials(Stage.TRIAL)
        if stopped := all_failed(self.folder, trials) or self._reason_to_stop(history, trials):
            return stopped
        seen, count = history.rejected | {t.config for t in trials}, counted(len(trials), "trial")
        if all(each in seen for each in distinct_draws(self.search.space, self.search.seed)):
            return SearchEnding(f"its {count} cover every config in the space")
        return SearchEnding(f"its confirmation has begun after {count}")

    def _reason_to_stop(self, history: History, trials: Sequence[Trial]) -> SearchEnding | None:
        if len(trials) >= self.search.samples:
            return SearchEnding(f"its {counted(len(trials), 'trial')} have ended")
        if stopped := streak(self.folder, trials, self.search.token):
            return stopped
        if key := self._cap_reached(history):
            reason = f"hydra.sweeper.{key} leaves no room for more than {len(trials):,} trials"
            return SearchEnding(reason)
        return None

    def _cap_reached(self, history: History) -> str | None:
        """Returns the cap that one more trial, and then the confirmation, would probably exceed."""
        search, runs = self.search, history.runs.values()
        typical_s = statistics.fmean([r.seconds for r in runs if r.state is State.DONE] or [0])
        coming = len(search.seeds), FINALISTS * len(search.fresh_seeds)
        spent_s = sum(r.seconds if r.state.is_final else max(r.seconds, typical_s) for r in runs)
        run_hours = (spent_s + sum(coming) * typical_s) / 3600
        rounds = sum(math.ceil(count / search.slots) for count in coming)
        expected = {
            "max_hours": (history.elapsed_s + rounds * typical_s) / 3600,
            "max_cpu_hours": run_hours * search.cpus,
            "max_gpu_hours": run_hours * search.gpus,
        }
        exceeded = (k for k, hours in expected.items() if hours > (getattr(search, k) or math.inf))
        return next(exceeded, None)


class Confirmation(Strategy):
    """Runs a search's best configs on fresh seeds, once all of its trials have ended."""

    def propose(self, history: History) -> list[Proposal]:
        trials = history.trials(Stage.TRIAL)
        if not self.search.fresh_seeds or any(each.state is State.RUNNING for each in trials):
            return []
        if contest := contest_of(self.folder, self.search, history):
            return contest.missing()
        made = {trial.config: len(trial.runs) for trial in history.trials(Stage.CONFIRMATION)}
        for trial in finalists(self.folder.sweep, trials, self.search.space):
            lacks_seeds = made.get(trial.config, 0) < len(self.search.fresh_seeds)
            if lacks_seeds and trial.config not in history.rejected:
                return self.search.proposals(Stage.CONFIRMATION, trial.number, trial.config)
        return []
