"""Runs a search's best configs on fresh seeds, once all of its trials have ended."""

from collections.abc import Sequence

from hucc_launch.common.settings import is_task, key_of
from hucc_launch.folders.record import Lines, Proposal, Stage, State
from hucc_launch.search.definition import FINALISTS
from hucc_launch.search.history import History, Trial
from hucc_launch.search.strategy import Strategy


class Confirmation(Strategy):
    """Runs a search's best configs on fresh seeds, once all of its trials have ended."""

    def propose(self, history: History) -> list[Proposal]:
        trials = history.trials(Stage.TRIAL)
        if any(trial.state is State.RUNNING for trial in trials):
            return []
        made = {trial.config: len(trial.runs) for trial in history.trials(Stage.CONFIRMATION)}
        for trial in _finalists(trials):
            lacks_seeds = made.get(trial.config, 0) < len(self.search.fresh_seeds)
            if lacks_seeds and trial.config not in history.rejected:
                return self.search.proposals(Stage.CONFIRMATION, trial.number, trial.config)
        return []


def _finalists(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the best finished trials. Tasks are not compared, so each has its own."""
    by_task: dict[Lines, list[Trial]] = {}
    for trial in sorted((t for t in trials if t.state is State.DONE), key=lambda t: -t.score):
        task = tuple(line for line in trial.config if is_task(key_of(line)))
        by_task.setdefault(task, []).append(trial)
    return [trial for ranked in by_task.values() for trial in ranked[:FINALISTS]]
