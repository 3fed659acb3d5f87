"""A race as it stands, from its runs' outcomes."""

import itertools
from collections.abc import Mapping

import numpy as np

from hucc_launch.common.text import counted, listed
from hucc_launch.folders.record import Lines, Proposal, Stage, State
from hucc_launch.search.adastop import FAILED, LOST, Floats, SequentialTest, group_ends
from hucc_launch.search.definition import Search
from hucc_launch.search.history import History, Outcome


class Contest:
    """The race of these configs, each of which has its trial's number, on the seeds of a stage.

    Attributes:
        configs: In the order in which `test` numbers them, whichever the command has.
        runs: Those that each config has.
    """

    def __init__(
        self, search: Search, history: History, stage: Stage, numbers: Mapping[Lines, int]
    ) -> None:
        self.stage, self.configs, suite = stage, sorted(numbers), search.suite
        self._rejected = history.rejected
        self.tasks = len(suite.tasks) if suite else 1
        self._planned = {
            config: search.proposals(stage, n, config) for config, n in numbers.items()
        }
        self.runs: dict[Lines, dict[Lines, Outcome]] = {config: {} for config in numbers}
        for run in history.runs.values():
            if run.proposal.stage is stage and run.proposal.config in numbers:
                self.runs[run.proposal.config][run.proposal.seeds] = run
        scale = suite and suite.scale
        ranges = [abs(scale[t][1] - scale[t][0]) for t in suite.tasks] if suite and scale else 1
        scores = [self._scores(config) / ranges for config in self.configs]
        ends = group_ends(len(numbers), len(self._planned[self.configs[0]]) // self.tasks)
        self.test = SequentialTest(scores, ends, by_rank=self.tasks > 1 and not scale)
        self.left = [self.configs[each] for each in self.test.left]

    def _scores(self, config: Lines) -> Floats:
        """Returns [seeds, tasks], up to the first seed that has a run without an outcome."""
        runs = (self.runs[config].get(each.seeds) for each in self._planned[config])
        ended = itertools.takewhile(lambda r: r and r.state in (State.DONE, State.FAILED), runs)
        scores = [_score(run) for run in ended if run]
        return np.reshape(scores[: len(scores) - len(scores) % self.tasks], (-1, self.tasks))

    @property
    def has_no_score(self) -> bool:
        """Whether a whole group has ended, and no run of it has worked."""
        runs = (run for own in self.runs.values() for run in own.values())
        return bool(self.test.looks) and not any(run.state is State.DONE for run in runs)

    def missing(self) -> list[Proposal]:
        """Returns the runs that the next look needs, and that do not exist."""
        count = 0 if self.has_no_score else self.test.due * self.tasks
        valid = [config for config in self.left if config not in self._rejected]
        due = (self._planned[config][index] for index in range(count) for config in valid)
        return [each for each in due if each.seeds not in self.runs[each.config]]

    def lines(self, names: Mapping[Lines, str]) -> list[str]:
        """Says which config was dropped when, and what is undecided."""
        test, lines = self.test, []
        for seeds, same in itertools.groupby(test.dropped, lambda each: test.dropped[each].seeds):
            losers = [names[self.configs[each]] for each in same]
            lines.append(f"Dropped as worse after {seeds} seeds: {listed(losers, 10)}.")
        left, most = listed([names[each] for each in self.left], 10), test.ends[-1]
        if len(self.left) == 1:
            return [f"{left} has won the race, after {test.seeds} of {most} seeds.", *lines]
        if test.is_over:
            return [f"The race has not told these apart in all {most} seeds: {left}.", *lines]
        state = f"The race is undecided after {test.seeds} of {counted(most, 'seed')}"
        return [f"{state}, and looks next at {test.due}: {left}.", *lines]


def _score(run: Outcome) -> float:
    if run.state is State.DONE:
        return run.score
    return LOST if run.is_lost else FAILED
