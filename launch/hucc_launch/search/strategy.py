"""The interface of all that chooses a sweep's runs, or stops them.

A strategy keeps no state: what it says is a function of the files that the runs have written. So
any worker may ask it, and any worker may die.
"""

import abc
import enum
import math
from typing import ClassVar

from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.text import counted
from hucc_launch.folders.record import Lines, Objective, Proposal, Record, Stage
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.options import Options
from hucc_launch.search.definition import Search, SearchEnding, SearchFolder
from hucc_launch.search.history import History
from hucc_launch.search.keys import SweeperKeys, refuse


class Verdict(enum.Enum):
    PRUNE = "the run stops for good"
    PAUSE = "the run saves, and lets the waiting runs reach its rung"


class Judge(abc.ABC):
    """Decides, inside one run's process, whether that run goes on past certain steps."""

    why_pruned: ClassVar[str]
    decides_at_once = False  # if not, a thread decides, so that training never waits for files

    def __init__(self, run: RunFolder, rungs: list[int]) -> None:
        self.run, self.rungs = run, rungs
        self.passed: set[int] = set()
        self._objective: Objective | None = None

    @abc.abstractmethod
    def decide(self, step: float = math.inf) -> Verdict | None:
        """Returns None if the run may continue. It has no score past `step`."""

    def note_step(self, step: float) -> None:
        """Called with the step of each row that the run logs."""

    def after_pause(self) -> None:
        """Called once a run that pauses has saved."""

    @property
    def next_rung(self) -> float:
        return min(set(self.rungs) - self.passed, default=math.inf)

    @property
    def metric(self) -> str | None:
        """The name of the score. An app may declare it only once it has started."""
        self._objective = self._objective or self.run.record().objective
        return self._objective.metric if self._objective else None


class Strategy:
    """Says what runs next, and what stops. By default, nothing does."""

    def __init__(self, folder: SearchFolder, search: Search) -> None:
        self.folder, self.search = folder, search

    def propose(self, history: History) -> list[Proposal]:
        """Returns the due runs of one config or of a race's group, some of which may exist."""
        return []

    @classmethod
    def judge(cls, run: RunFolder, record: Record) -> Judge | None:
        """Returns what may stop this run early."""
        return None


class Method(Strategy, abc.ABC):
    """The main strategy of a search, which `hydra.sweeper.search` names."""

    # A command continues an earlier search if their methods are of one family.
    family: ClassVar[str] = "tpe"
    # Whether its runs pause for each other, so that new ones are due while others still wait.
    takes_turns: ClassVar[bool] = False

    @abc.abstractmethod
    def ending(self, history: History) -> SearchEnding:
        """Returns why it proposes nothing. That is final once no run is under way."""

    @classmethod
    def check(cls, keys: SweeperKeys) -> None:
        """Raises LaunchError if the command's keys do not suit this method."""
        if keys.pbt_interval:
            refuse("pbt_interval", "applies only to search=pbt. Remove it.")

    def configure(self, keys: SweeperKeys, options: Options, rules: Rules, config: Config) -> None:
        """Fills in its own settings of a new command's `search`. `config` is one of the runs'."""

    @property
    def trials_at_once(self) -> int:
        return self.search.samples

    def adopt(self, run: RunFolder, record: Record, config: Lines | None) -> list[Proposal]:
        """Returns the runs of the trial that an earlier run counts as, if it counts.

        `config` has its values for the searched keys, or is None if they lie outside the space.
        """
        if config is None or (record.search and record.search.lineage):
            return []
        return self.search.proposals(Stage.TRIAL, 0, config)

    def prepare(self, run: RunFolder, proposal: Proposal) -> None:
        """Fills the folder of a new run, before that has a record."""

    def is_replaced(self, run: RunFolder, proposal: Proposal) -> bool:
        """Whether another run has taken the place of one that has failed."""
        return False

    def tidy(self, history: History) -> None:
        """Deletes any files of its own that are no longer needed."""

    def describe(self, seeds: str) -> str:
        return f"Search by {self.search.method}: {counted(self.search.samples, 'trial')} x {seeds}"
